/** Writes a new model's config.pbtxt, with comments that explain it. */

import { DEFAULT_FILES } from '../../config/platforms.js';
import { printTensor, quote } from '../../config/print.js';
import type { ModelConfig } from '../../config/schema.js';

export function backendLines({ backend, platform, default_model_filename: file }: ModelConfig): string[] {
  const named = file && !DEFAULT_FILES.includes(file) ? [`default_model_filename: ${quote(file)}`] : [];
  return [platform ? `platform: ${quote(platform)}` : `backend: ${quote(backend)}`, ...named];
}

export function writeConfig(config: ModelConfig): string {
  const { max_batch_size: rows, input, output } = config;
  const isKnown = input.length + output.length > 0;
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
    rows > 1 && [
      "# Requests that wait run together, once the model's rows have been shown to be independent. To batch them",
      '# whatever is found, and hold one back for others: dynamic_batching { max_queue_delay_microseconds: 500 }',
    ],
    [
      '# By default the model runs on every GPU that it can use, or else on the CPU. To choose:',
      '# instance_group { kind: KIND_GPU count: 2 gpus: [0] }',
    ],
  ];
  return `${sections.flatMap((lines) => (lines ? lines.join('\n') : [])).join('\n\n')}\n`;
}
