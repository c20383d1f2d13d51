/** What only a real GPU can show. It uses node:test, so that it runs from a bundle, which has no vitest. */

// One after another, since each finds its runtime as it loads.
await import('./pipeline.js');
await import('./extensions.js');
await import('./networks.js');
await import('./tensorrt.js');

export {};
