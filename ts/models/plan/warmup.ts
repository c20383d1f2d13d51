import { randomFillSync } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { DiagnosticCollector } from '../../base/diagnostic.js';
import { wireType, zeros } from '../../config/datatypes.js';
import { at, type ModelConfig, type ModelWarmupInput } from '../../config/schema.js';
import type { WarmupPlan } from '../../native/addon.js';
import { findFile } from '../../repository/files.js';

export async function planWarmups(
  config: ModelConfig,
  folder: string,
  report: DiagnosticCollector,
): Promise<WarmupPlan[]> {
  const plans: WarmupPlan[] = [];
  for (const sample of config.model_warmup) {
    const { name, batch_size: batchSize } = sample;
    if (batchSize === 0) {
      report.warning(
        'skipped-warmup',
        at(sample),
        `warmup sample '${name}' has batch_size 0, and is skipped`,
        'write `batch_size: 1`',
      );
      continue;
    }
    if (config.max_batch_size > 0 && batchSize > config.max_batch_size) {
      const problem = `warmup sample '${name}' has batch_size ${batchSize}, above max_batch_size ${config.max_batch_size}`;
      report.error('invalid-warmup', at(sample, 'batch_size'), problem);
    }
    const inputs: WarmupPlan['inputs'] = [];
    for (const [inputName, input] of sample.inputs) {
      const bytes = await sampleBytes(
        input,
        `input '${inputName}' of warmup sample '${name}'`,
        join(folder, 'warmup'),
        report,
      );
      const isShape = config.input.some((known) => known.name === inputName && known.is_shape_tensor);
      const shape = [...(config.max_batch_size > 0 && !isShape ? [1] : []), ...input.dims.map(Number)];
      if (bytes) inputs.push({ name: inputName, datatype: wireType(input.data_type), shape, bytes });
    }
    plans.push({ name, batchSize, count: Math.max(sample.count, 1), inputs });
  }
  return plans;
}

async function sampleBytes(
  input: ModelWarmupInput,
  subject: string,
  folder: string,
  report: DiagnosticCollector,
): Promise<Uint8Array | undefined> {
  const fail = (field: keyof ModelWarmupInput, problem: string, fix: string) =>
    report.error('invalid-warmup', at(input, field), `${subject} ${problem}`, fix);
  if (input.data_type === 'TYPE_INVALID') return fail('data_type', 'has no data_type', "give it the input's type");
  if (input.dims.some((size) => size < 0n))
    return fail('dims', 'has a variable dimension', 'write the size to warm up with');
  if (input.input_data_file !== undefined) {
    const file = await findFile(folder, input.input_data_file, at(input, 'input_data_file'), report);
    return file === undefined ? undefined : readFile(file);
  }
  if (input.zero_data === undefined && input.random_data === undefined) {
    return fail('zero_data', 'has no data', 'add `zero_data: true`, `random_data: true` or `input_data_file`');
  }
  const bytes = zeros(input.data_type, input.dims.map(Number));
  if (!bytes) return fail('dims', 'is too large', 'warm up with less than 2 GiB');
  return input.random_data && input.data_type !== 'TYPE_STRING' ? randomFillSync(bytes) : bytes;
}
