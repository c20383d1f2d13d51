/** The simulated GPU under the real libtorch of the active environment, and ONNX Runtime's real CUDA provider. */

import { homedir } from 'node:os';
import { join } from 'node:path';
import { createClient } from 'nereid-server/client';
import { onTestFinished } from 'vitest';
import { NEREID, startCommand } from '../support/process.js';
import { buildSimulatedGpu, watchGpu } from '../support/simulated-gpu.js';

const CACHE = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'nereid-dev');
const PROVIDER = join(CACHE, 'cuda-provider/onnxruntime/capi');
const LIBRARIES = ['libcudart.so.13', 'libcublas.so.13', 'libcublasLt.so.13', 'libcurand.so.10', 'libcudnn.so.9'];

const folder = await buildSimulatedGpu(join(process.env.VIRTUAL_ENV, 'lib/python3.11/site-packages'));

export const ON_SIMULATED_GPU = {
  // libtorch names NVIDIA's own folders in its RPATH, which comes before LD_LIBRARY_PATH.
  LD_PRELOAD: LIBRARIES.map((name) => join(folder, name)).join(' '),
  LD_LIBRARY_PATH: `${folder}:${PROVIDER}`,
  PATH: `${folder}:${process.env.PATH}`,
  CUDA_VISIBLE_DEVICES: undefined,
  SIMULATED_GPU_MEMORY: String(4 * 2 ** 30),
};

/** A server that loads nothing until it is asked to. */
export async function startOnGpu(repository: string) {
  const gpu = watchGpu();
  const flags = [`--model-repository=${repository}`, '--model-control-mode=explicit', '--log-verbose=1'];
  const started = await startCommand([...NEREID, ...flags], { env: { ...ON_SIMULATED_GPU, ...gpu.env } });
  const client = createClient(started.url);
  onTestFinished(() => client.close());
  /** What a model holds while it is loaded, and must give back. */
  const held = () => {
    const { device_bytes, pinned_bytes, events, graphs } = gpu.read();
    return { device_bytes, pinned_bytes, events, graphs };
  };
  return { ...started, gpu, client, held };
}
