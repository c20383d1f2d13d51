/** The TypeScript fuzz targets, on the same inputs at every run. `crates/fuzz` has Rust's. */

import { test } from 'vitest';
import { explore, TARGETS } from '../../fuzz/explore.js';

test.each(TARGETS)('the properties of %s hold of mutated seeds', (name) =>
  explore(name, { seed: 1, shouldContinue: (runs) => runs < 1000 }),
);
