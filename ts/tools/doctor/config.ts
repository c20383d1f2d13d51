/** Checks a config file alone, without its model's files or this machine's GPUs. */

import { basename, dirname, resolve } from 'node:path';
import type { ServerContext } from '../../backends/context.js';
import { findBackend } from '../../backends/registry.js';
import type { DiagnosticCollector } from '../../base/diagnostic.js';
import { kindOf } from '../../base/files.js';
import { correctPlatform, fillPlatform } from '../../config/platforms.js';
import type { ModelConfig, TensorConfig } from '../../config/schema.js';
import { validatePreferredSizes } from '../../config/validate.js';
import { validateTensors } from '../../config/validate-tensors.js';
import { checkConfig } from '../../models/load/check.js';
import { reportThrown } from '../../repository/access.js';
import { readConfigFile } from '../../repository/folder.js';

export async function checkConfigFile(
  file: string,
  context: ServerContext,
  report: DiagnosticCollector,
): Promise<void> {
  if ((await kindOf(file).catch(() => 'file')) === 'missing')
    return report.error(
      'missing-file',
      { file },
      `${file} does not exist`,
      "name a repository, a model's folder or a config",
    );
  const reading = await readConfigFile(file, report).catch((error) => reportThrown(error, 'unreadable', report));
  if (!reading?.isWhole) return;
  const { config } = reading;
  const folder = dirname(file);
  const own = report.apart();
  config.name ||= basename(resolve(folder));
  correctPlatform(config, own);
  fillPlatform(config, []);
  const backend = findBackend(config, context.settings, own);
  const gpus = [0, ...config.instance_group.flatMap((group) => group.gpus.filter((gpu) => gpu > 0))];
  checkConfig({ config, backend, folder, gpus }, context, own);
  if (backend?.declaresTensors !== false) checkWrittenTensors(config, own);
  // The config may be sound for a server that has the backend or the feature.
  for (const diagnostic of own.diagnostics) if (diagnostic.code === 'unsupported') diagnostic.severity = 'warning';
  report.adopt(own.diagnostics);
}

/** Validates the tensors that the config describes fully. The others would be completed from the model's file. */
function checkWrittenTensors(config: ModelConfig, report: DiagnosticCollector): void {
  const isWhole = ({ data_type, dims }: TensorConfig) => data_type !== 'TYPE_INVALID' && dims.length > 0;
  const input = config.input.filter(isWhole);
  const output = config.output.filter(isWhole);
  const isAll = input.length === config.input.length && output.length === config.output.length;
  validateTensors(isAll ? config : { ...config, input, output, batch_input: [], batch_output: [] }, report);
  if (config.max_batch_size > 0) validatePreferredSizes(config, report);
}
