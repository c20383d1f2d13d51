import { runtimeTitle } from '../../options/backend-table.js';
import { findLibrary } from '../discovery/library.js';
import type { RuntimeDescriptor } from '../discovery/runtime.js';

export const treelite: RuntimeDescriptor = {
  name: 'fil',
  title: runtimeTitle('fil'),

  async find(place) {
    const library = await findLibrary(place, ['.', 'lib', 'treelite/lib'], /^libtreelite\.(so|dylib)$/);
    return library ? { library, hasCuda: false } : undefined;
  },

  load: (engine, { library }) => engine.runtimes.loadRuntime('fil', library),
};
