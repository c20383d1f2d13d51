/** Real networks, against Python's torch on the same device. */

import assert from 'node:assert/strict';
import { exportNetwork, type Network } from '../../../benches/networks.js';
import type { Check } from '../check.js';
import { COPIER_NEEDS } from '../copiers.js';
import { expectAnswers, expectGraphs, expectIndependentRows, scratch, withServer } from '../harness.js';

const FORMATS = {
  torchscript: { file: 'model.pt', rows: 16, seconds: 120, ...COPIER_NEEDS.pytorch },
  onnx: { file: 'model.onnx', rows: 16, seconds: 120, needs: ['onnxruntime', 'python:torch', 'python:onnx'] },
  // Its export is a compilation.
  aoti: { file: 'model.pt2', rows: 2, seconds: 180, ...COPIER_NEEDS.pytorch },
} as const satisfies Record<string, Partial<Check> & { file: string; rows: number }>;

export function network(model: Network, format: keyof typeof FORMATS): Check {
  const { file, rows: rowsOnGpu, ...schedule } = FORMATS[format];
  return {
    name: `${model}-${format}`,
    claim: "two instances match Python's torch",
    computes: true,
    ...schedule,
    async run(device) {
      const repository = await scratch();
      const rows = device === 'cuda' ? rowsOnGpu : 2;
      const expected = await exportNetwork({ model, file, rows, repository, device, precision: 'FP32', instances: 2 });
      return withServer({ modelRepository: repository }, async (served) => {
        const place = device === 'cuda' ? { kind: 'gpu', gpu: 0 } : { kind: 'cpu' };
        assert.deepEqual(served.server.models[0]?.instances, [place, place]);

        const detail = await expectAnswers(device, (request) => served.answer(model, request), expected);
        const [{ inference_count, execution_count }] = (await served.statistics()).model_stats;
        expectIndependentRows(served);
        assert.ok(rows === 2 || execution_count < inference_count, 'no requests were batched');
        if (format === 'torchscript' && device === 'cuda') expectGraphs(served);
        return { detail };
      });
    },
  };
}
