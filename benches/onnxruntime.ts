/** The bare runtime, from the onnxruntime-node package, which a bundle lacks. */

import { require } from '../ts/base/package.js';
import type { Request, Sample } from './workload.js';

export interface OnnxModel {
  file: string;
  output: string;
  /** The number of intra-op threads. By default, one for each core. */
  threads?: number;
}

export function hasOnnxRuntime(): boolean {
  try {
    return Boolean(require.resolve('onnxruntime-node'));
  } catch {
    return false;
  }
}

export async function openSession({ file, output, threads = 0 }: OnnxModel) {
  process.env.ORT_DISABLE_TELEMETRY = '1';
  const ort = await import('onnxruntime-node');
  const session = await ort.InferenceSession.create(file, { intraOpNumThreads: threads });
  const toTensor = ({ data, shape }: Sample) => new ort.Tensor(data as Float32Array, shape);
  return {
    async run(request: Request): Promise<{ shape: readonly number[]; data: Float32Array }> {
      const feeds = Object.fromEntries(Object.entries(request).map(([name, sample]) => [name, toTensor(sample)]));
      const tensor = (await session.run(feeds))[output];
      if (!tensor) throw new Error(`${file} has no output ${output}`);
      return { shape: tensor.dims, data: tensor.data as Float32Array };
    },
    close: () => session.release(),
  };
}

/** The runtime's answer to each request, run alone. */
export async function bareAnswers(model: OnnxModel, requests: readonly Request[]): Promise<Float32Array[]> {
  const session = await openSession(model);
  const answers: Float32Array[] = [];
  for (const request of requests) answers.push((await session.run(request)).data.slice());
  await session.close();
  return answers;
}
