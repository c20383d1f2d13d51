/** Writes a new model's config.pbtxt, with comments that explain it. */

import { DEFAULT_FILES } from '../../config/platforms.js';
import { printTensor, quote } from '../../config/print.js';
import type { ModelConfig } from '../../config/schema.js';

/** The backends whose files declare their shapes. */
const FIXED_SHAPE_BACKENDS = ['onnxruntime', 'tensorrt', 'openvino', 'tensorflow'];

export function backendLines({ backend, platform, default_model_filename: file }: ModelConfig): string[] {
  const named = file && !DEFAULT_FILES.includes(file) ? [`default_model_filename: ${quote(file)}`] : [];
  return [platform ? `platform: ${quote(platform)}` : `backend: ${quote(backend)}`, ...named];
}

/** The size of the first axis that every tensor has, if the model's file fixes it. It may be the batch of an export. */
export function findFixedRows({ backend, max_batch_size, input, output }: ModelConfig): bigint | undefined {
  if (max_batch_size > 0 || !FIXED_SHAPE_BACKENDS.includes(backend)) return undefined;
  const first = input[0]?.dims[0] ?? -1n;
  const isShared = [...input, ...output].every(({ dims }) => dims.length > 1 && dims[0] === first);
  return isShared && first > 0n ? first : undefined;
}

export function writeConfig(config: ModelConfig): string {
  const { max_batch_size: rows, input, output } = config;
  const isKnown = input.length + output.length > 0;
  const fixedRows = findFixedRows(config);
  const batching =
    rows > 0
      ? [
          '# The most rows in a batch. Each tensor has a first axis for them, which its dims leave out.',
          `max_batch_size: ${rows}`,
        ]
      : ['# 0 means that requests are not batched, and that dims have every axis.', 'max_batch_size: 0'];
  const sections = [
    ["# The model's name is its folder's. `nereid doctor` checks this file.", ...backendLines(config)],
    (isKnown || rows > 0) && batching,
    !isKnown && ['# Whatever is not written here is read from the model when it loads.'],
    isKnown && [
      '# -1 is any size. An output may name a file of classes, one on each line: label_filename: "labels.txt"',
      ...input.map((tensor) => printTensor('input', tensor)),
      ...output.map((tensor) => printTensor('output', tensor)),
    ],
    fixedRows !== undefined && [
      `# The file fixes the first axis at ${fixedRows}. If that is the batch, Nereid can split and pad requests to fit it: raise`,
      '# max_batch_size, leave the first axis out of dims, and add:',
      '# parameters { key: "nereid.fixed_batch" value { string_value: "true" } }',
    ],
    rows > 1 && [
      "# Requests that wait run together, once the model's rows have been shown to be independent. To batch them",
      '# whatever is found, and hold one back for others: dynamic_batching { max_queue_delay_microseconds: 500 }',
    ],
    config.backend === 'fil'
      ? [
          "# The output is the model's own prediction, which for a classifier is its probabilities. For the class instead,",
          '# give the output dims of [1], and add: parameters { key: "is_classifier" value { string_value: "true" } }',
        ]
      : [
          '# By default the model runs on every GPU that it can use, or else on the CPU. To choose:',
          '# instance_group { kind: KIND_GPU count: 2 gpus: [0] }',
        ],
  ];
  return `${sections.flatMap((lines) => (lines ? lines.join('\n') : [])).join('\n\n')}\n`;
}
