/** A model of each kind, with its answers worked out here. Values are small integers, so answers are exact. */

import { rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { pythonCommand } from '../../ts/backends/discovery/python-packages.js';
import { onnx } from '../onnx.js';
import { runPython } from '../python.js';
import { chain, costlyIdentity, graph, type ModelSource, parameter, writeModel, X_TO_Y } from '../synthetic.js';
import type { Http } from './http.js';

export interface ModelFiles extends ModelSource {
  name: string;
}

export interface Model extends ModelFiles {
  kind?: 'sequence' | 'decoupled';
  /** The lengths that a row may have. */
  lengths: number[];
  /** The values of each response. A sequence is given the sum of its rows so far. */
  answers(x: number[]): number[][];
  /** A pattern for the command line of the worker process that the model runs in. */
  worker?: RegExp;
}

/** Values that make the model `script` throw, or end its thread, when they come first in its input. */
export const THROW = -1;
export const END_THREAD = -2;

/** The flags that allow reloads and every protocol. With two HTTP threads, connections are handed between threads. */
export const SERVER_FLAGS = [
  '--model-control-mode=explicit',
  '--load-model=*',
  '--allow-client-shm=true',
  '--http-thread-count=2',
];

const SHORT = [2, 3, 5];
/** One row in 64 is long enough to cross to a worker process in shared memory. */
const SOMETIMES_LONG = [...Array(21).fill(SHORT).flat(), 33_000];
/** A batching config with a queue delay, so that the requests of a burst share a batch. */
const BATCHED = `max_batch_size: 8 dynamic_batching { max_queue_delay_microseconds: 2000 } ${X_TO_Y}\n`;

const scalar = (value: number): [Float32Array, number[]] => [Float32Array.of(value), []];
const each = (change: (value: number) => number) => (x: number[]) => [x.map(change)];
const times = (factor: number) => graph([['y', 'Mul', ['x', 'factor']]], { factor: scalar(factor) });
const script = (members: string) => ({
  'model.js': `const tensor = { datatype: 'FP32', dims: [-1] };
export default { maxBatchSize: 8, inputs: { x: tensor }, outputs: { y: tensor }, ${members} };`,
});

const MODELS: Model[] = [
  { name: 'mixed', config: BATCHED, files: times(3), lengths: SOMETIMES_LONG, answers: each((x) => 3 * x) },
  {
    name: 'isolated',
    config: `${BATCHED} instance_group { count: 1 } ${parameter('nereid.isolation', 'process')}`,
    files: times(5),
    lengths: SOMETIMES_LONG,
    answers: each((x) => 5 * x),
    worker: /isolated-instance\.js/,
  },
  { name: 'heavy', config: BATCHED, files: costlyIdentity(4), lengths: [2], answers: each((x) => x) },
  {
    name: 'padded',
    config: BATCHED + parameter('nereid.pad', 'x=0') + parameter('nereid.trim', 'y=1'),
    // Padding that is not zero would change the sum.
    files: graph(
      [
        ['sum', 'ReduceSum', ['x', 'axis']],
        ['y', 'Add', ['x', 'sum']],
      ],
      { axis: [BigInt64Array.of(1n), [1]] },
    ),
    lengths: [2, 3, 4, 5, 6, 7, 8, 9, 10, 33, 35],
    answers: (x) => [x.map((value) => x.reduce((sum, other) => sum + other, value))],
  },
  {
    name: 'script',
    config: BATCHED,
    files: script(`execute({ x: { data, shape } }) {
      if (data.includes(${END_THREAD})) process.exit(1);
      if (data.includes(${THROW})) throw new Error('told to throw');
      return { y: { data: data.map((value) => value + 5), shape } };
    }`),
    lengths: SHORT,
    answers: each((x) => x + 5),
  },
  { name: 'ensemble', ...chain('mixed', 'script'), lengths: SHORT, answers: each((x) => 3 * x + 5) },
  {
    name: 'decoupled',
    kind: 'decoupled',
    config: '',
    files: script(`async *stream({ x: { data, shape } }) {
      for (let turn = 0; turn < data.length; turn++) {
        await new Promise((resolve) => setTimeout(resolve, 1));
        yield { y: { data: data.map((value) => value - turn), shape } };
      }
    }`),
    lengths: SHORT,
    answers: (x) => x.map((_, turn) => x.map((value) => value - turn)),
  },
  {
    name: 'sequence',
    kind: 'sequence',
    config: `max_batch_size: 8 sequence_batching {
      max_sequence_idle_microseconds: 20000000
      oldest { max_candidate_sequences: 1024 max_queue_delay_microseconds: 2000 }
      state { input_name: "before" output_name: "after" data_type: TYPE_FP32 dims: 2 }
    }`,
    files: {
      'model.onnx': onnx({
        inputs: { x: ['FP32', ['batch', 2]], before: ['FP32', ['batch', 2]] },
        outputs: { y: ['FP32', ['batch', 2]], after: ['FP32', ['batch', 2]] },
        nodes: [
          ['after', 'Add', ['x', 'before']],
          ['y', 'Identity', ['after']],
        ],
      }),
    },
    lengths: [2],
    answers: each((sum) => sum),
  },
];

const PYTHON: Model = {
  name: 'python',
  config: `backend: "python" ${BATCHED}`,
  files: {
    'model.py': `import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        rows = [pb.get_input_tensor_by_name(request, "x").as_numpy() for request in requests]
        return [pb.InferenceResponse([pb.Tensor("y", 7 - x)]) for x in rows]
`,
  },
  lengths: SOMETIMES_LONG,
  answers: each((x) => 7 - x),
  worker: /start_nereid_worker\.py/,
};

export class Repository {
  readonly root: string;
  readonly models: Model[];
  /** It takes no tensors, so it has traffic of its own. */
  readonly languageModel: ModelFiles | undefined;
  #revision = 0;

  private constructor(root: string, models: Model[], languageModel: ModelFiles | undefined) {
    this.root = root;
    this.models = models;
    this.languageModel = languageModel;
  }

  static async write(root: string, languageModel?: ModelFiles): Promise<Repository> {
    const hasNumpy = await runPython(pythonCommand(), '-c', 'import numpy').then(
      () => true,
      () => false,
    );
    if (!hasNumpy) console.info(`Skipped the Python model: ${pythonCommand()} has no numpy.`);
    const models = hasNumpy ? [...MODELS, PYTHON] : MODELS;
    for (const model of languageModel ? [...models, languageModel] : models) await writeModel(root, model.name, model);
    return new Repository(root, models, languageModel);
  }

  named(name: string): Model {
    return this.models.find((model) => model.name === name) as Model;
  }

  /** Reloads a model. It changes the config first, since a load of an unchanged folder does nothing. */
  async reload({ name, config }: ModelFiles, http: Http): Promise<void> {
    const revision = `revision ${++this.#revision}.`;
    const draft = join(this.root, '.draft');
    await writeFile(draft, `${config}\n${parameter('revision', revision)}`);
    await rename(draft, join(this.root, name, 'config.pbtxt'));
    await http.post(`/v2/repository/models/${name}/load`, '');
    const { body } = await http.get(`/v2/models/${name}/config`);
    if (!body.includes(revision)) throw new Error(`${name} still has its old config after a reload`);
  }
}
