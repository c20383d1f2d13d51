/**
 * KServe's `oci://` storage. A sidecar holds the models, and /mnt/models links to them through /proc/PID/root, so they
 * can be read, though their real path leads nowhere.
 */

import { readdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { onnx } from '../support/onnx.js';
import { launch } from '../support/process.js';
import { type Files, folder, parameter, row, serve } from '../support/repository.js';

async function modelcar(files: Files): Promise<string> {
  const [source, mountPoint] = [folder(files), folder()];
  const script = 'mount --bind "$0" "$1" && echo mounted && exec sleep infinity';
  const sidecar = launch(['unshare', '--map-root-user', '--mount', 'sh', '-c', script, source, mountPoint]);
  await sidecar.printed(/mounted/);
  const link = join(folder(), 'models');
  symlinkSync(`/proc/${sidecar.child.pid}/root${mountPoint}`, link);
  expect(readdirSync(mountPoint)).toEqual([]);
  return link;
}

const PAIR = ['FP32', [1, 2]];
const WEIGHTED = {
  'm/1/model.onnx': onnx({
    inputs: { x: PAIR },
    outputs: { y: PAIR },
    nodes: [['y', 'Mul', ['x', 'w']]],
    external: { w: { location: 'w.data' } },
  }),
  'm/1/w.data': new Uint8Array(Float32Array.of(3).buffer),
};

const SCRIPT = {
  'm/1/model.ts': `import factor from 'factor';
    import { times } from './times.js';
    const pair = { datatype: 'FP32', dims: [1, 2] };
    export default { inputs: { x: pair }, outputs: { y: pair }, execute: ({ x }) => ({ y: times(x.data, factor) }) };`,
  'm/1/times.ts': 'export const times = (data: Float32Array, factor: number) => data.map((it) => it * factor);',
  'm/node_modules/factor/index.js': "module.exports = require('./three.js');",
  'm/node_modules/factor/three.js': 'module.exports = 3;',
};

test.each([
  ['external weights', WEIGHTED],
  ['external weights, isolated', { ...WEIGHTED, 'm/config.pbtxt': parameter('nereid.isolation', 'process') }],
  ['TypeScript and a package', SCRIPT],
  ['TypeScript, isolated', { ...SCRIPT, 'm/config.pbtxt': parameter('nereid.isolation', 'process') }],
])('a model with %s serves from a sidecar', async (_, files) => {
  const { server } = await serve(await modelcar(files));
  expect([...(await server.infer('m', row(1, 2))).outputs.y.data]).toEqual([3, 6]);
});
