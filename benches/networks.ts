/** Networks as model files, with Python's own answers. The GPU checks use them too. */

import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { pythonCommand } from '../ts/backends/discovery/python-packages.js';
import { runPython, script } from './python.js';
import { runPythonCached } from './python-cache.js';
import { fromBytes, type Request, type Sample, toNumbers } from './workload.js';

export const NETWORKS = ['resnet50', 'bert_base'] as const;

export type Network = (typeof NETWORKS)[number] | 'mnist_cnn' | 'upscaler';

export type Device = 'cuda' | 'cpu';

interface Export {
  repository: string;
  model: Network;
  file: 'model.pt' | 'model.onnx' | 'model.pt2';
  device: Device;
  precision: 'FP32' | 'FP16';
  /** The number of rows in the sample input, which is also the model's `max_batch_size`. */
  rows: number;
  instances: number;
  /** A config to use in place of the generated one. */
  config?: string;
  /** The Python command. By default, that of the active environment. */
  python?: string;
}

type TensorDescription = Omit<Sample, 'data'> & { name: string };

/** The first GPU's name and torch's version, or why there is none to use. */
export async function findGpu(): Promise<{ name: string } | { problem: string }> {
  const code = 'import torch; torch.cuda.is_available() and print(torch.cuda.get_device_name(), torch.__version__)';
  return runPython(pythonCommand(), '-c', code).then(
    (name) => (name ? { name } : { problem: 'torch sees no GPU' }),
    () => ({ problem: `${pythonCommand()} cannot import torch` }),
  );
}

/** Writes the model into the repository, and gives a request for each row of its sample, with the right answer. */
export async function exportNetwork(options: Export): Promise<{ requests: Request[]; answers: number[][] }> {
  const { repository, model, file, device, precision, rows, instances, python = pythonCommand() } = options;
  const folder = join(repository, model);
  await mkdir(join(folder, '1'), { recursive: true });
  const args = [model, join(folder, '1', file), device, precision, rows];
  // An export on a GPU depends on that GPU, so it is not cached.
  const described =
    device === 'cuda'
      ? await runPython(python, script('export.py'), ...args)
      : await runPythonCached(python, script('export.py'), args, folder);
  const { inputs, output }: { inputs: TensorDescription[]; output: TensorDescription } = JSON.parse(described);

  const declare = ({ name, datatype, shape }: TensorDescription) =>
    `{ name: "${name}" data_type: TYPE_${datatype} dims: [${shape.slice(1)}] }`;
  const config = `
    max_batch_size: ${rows}
    input [${inputs.map(declare)}]
    output ${declare(output)}
    dynamic_batching { }
    instance_group { count: ${instances} ${device === 'cuda' ? 'kind: KIND_GPU gpus: 0' : 'kind: KIND_CPU'} }`;
  await writeFile(join(folder, 'config.pbtxt'), options.config ?? config);

  const readRows = async ({ name, datatype, shape }: TensorDescription): Promise<Sample[]> => {
    const bytes = await readFile(join(folder, `${name}.bin`));
    const size = bytes.length / rows;
    return Array.from({ length: rows }, (_, row) => ({
      datatype,
      shape: [1, ...shape.slice(1)],
      data: fromBytes(datatype, bytes.subarray(row * size, (row + 1) * size)),
    }));
  };
  const columns = await Promise.all(inputs.map(readRows));
  const request = (row: number) => inputs.map(({ name }, column) => [name, columns[column]?.[row]]);
  return {
    requests: Array.from({ length: rows }, (_, row) => Object.fromEntries(request(row))),
    answers: (await readRows(output)).map(toNumbers),
  };
}
