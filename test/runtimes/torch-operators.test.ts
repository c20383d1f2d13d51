/** TorchScript that uses torchvision, torchaudio or gradients. */

import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { findOperatorLibraries } from '../../ts/backends/torch/domain-operators.js';
import { generate, largestDifference } from '../support/python.js';
import { run, X_TO_Y } from '../support/python-models.js';
import { folder, memoryLog, parameter, serve } from '../support/repository.js';
import { ISOLATED } from '../support/workers.js';

let saved: string;
let samples: Record<string, { x: number[]; y: number[] }>;

beforeAll(async () => {
  saved = mkdtempSync(join(tmpdir(), 'nereid-test-'));
  samples = JSON.parse(await generate('runtimes/torch_operators.py', [saved], { folder: saved }));
  return () => rmSync(saved, { recursive: true });
});

function torch(module: string, config = '') {
  return { 'm/1/model.pt': readFileSync(join(saved, `${module}.pt`)), 'm/config.pbtxt': X_TO_Y + config };
}

test.each([
  ['Suppress', ''],
  ['Suppress', ISOLATED],
  ['DecodeAndFilter', ''],
  ['Saliency', parameter('INFERENCE_MODE', 'false')],
  ['Backward', parameter('INFERENCE_MODE', 'false')],
])("%s gives torch's answer: %s", async (module, config) => {
  const { server } = await serve(torch(module, config));
  const { x, y } = samples[module];
  // TorchScript optimizes a graph after its first runs.
  for (let round = 0; round < 4; round++) expect(largestDifference(await run(server, 'm', ...x), y)).toBeLessThan(1e-6);
});

test('a model that takes gradients in inference mode is told of the parameter', async () => {
  const { log, logger } = memoryLog();
  await serve(torch('Saliency'), { logger });
  expect(log()).toContain('set the parameter INFERENCE_MODE to false');
});

test.each([
  [{}, 'there is no torchvision beside'],
  [
    { 'torchvision/_C.so': '', 'torchvision-0.20.0.dist-info/METADATA': 'Requires-Dist: torch (==2.1.0)' },
    'is for PyTorch 2.1, not 2.11.0',
  ],
])('a torchvision that is missing or for another PyTorch is named: %#', async (files, cause) => {
  const pytorch = { library: join(folder(files), 'torch/lib/libtorch_cpu.so'), version: '2.11.0', hasCuda: false };
  await expect(findOperatorLibraries('Unknown builtin op: torchvision::nms.', pytorch)).rejects.toMatchObject({
    message: expect.stringContaining(cause),
    help: expect.stringContaining('nereid install torchvision'),
  });
});
