import { runtimeTitle } from '../../options/backend-table.js';
import { findLibrary } from '../discovery/library.js';
import type { RuntimeDescriptor } from '../discovery/runtime.js';

const LIBRARY = /^libopenvino_c(\.so[.\d]*|[.\d]*\.dylib)$/;

/** Where the library is in OpenVINO's wheel and in its archive. */
const FOLDERS = ['.', 'lib', 'libs', 'openvino/libs', 'runtime/lib/intel64', 'runtime/lib/aarch64'];

export const openvino: RuntimeDescriptor = {
  name: 'openvino',
  title: runtimeTitle('openvino'),

  async find(place) {
    const library = await findLibrary(place, FOLDERS, LIBRARY);
    return library ? { library, hasCuda: false } : undefined;
  },

  load: (engine, { library }) => engine.runtimes.loadRuntime('openvino', library),
};
