import { findLibrary } from '../discovery/library.js';
import type { Runtime } from '../discovery/runtime.js';

const LIBRARY = /^libopenvino_c(\.so[.\d]*|[.\d]*\.dylib)$/;

/** Its wheel's, and its archive's. */
const FOLDERS = ['.', 'lib', 'libs', 'openvino/libs', 'runtime/lib/intel64', 'runtime/lib/aarch64'];

export const openvino: Runtime = {
  name: 'openvino',
  title: 'OpenVINO',

  async find(place) {
    const library = await findLibrary(place, FOLDERS, LIBRARY);
    return library ? { library, hasCuda: false } : undefined;
  },

  load: (engine, { library }) => engine.runtimes.loadOpenVino(library),
};
