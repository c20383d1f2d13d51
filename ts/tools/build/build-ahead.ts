/** Builds and caches TensorRT engines as serving would, without loading any model. */

import { join } from 'node:path';
import { backendContext } from '../../backends/configure.js';
import type { ServerContext } from '../../backends/context.js';
import { findModelFile } from '../../backends/model-file.js';
import { accelerated, tensorrt } from '../../backends/tensorrt/backend.js';
import { EngineBuilder } from '../../backends/tensorrt/builder.js';
import { canAccelerate, readTensorRtOptions } from '../../backends/tensorrt/options.js';
import type { DiagnosticCollector } from '../../base/diagnostic.js';
import { modelFileName } from '../../config/platforms.js';
import { at } from '../../config/schema.js';
import { validateConfig } from '../../config/validate.js';
import type { TensorRtPlanHeader } from '../../native/addon.js';
import type { ModelFolder } from '../../repository/folder.js';
import { readModel } from '../../repository/folder.js';

/** Builds a model's engines. Returns how many of its versions have an engine in the cache. */
export async function buildAhead(
  folder: ModelFolder,
  load: ServerContext,
  report: DiagnosticCollector,
): Promise<number> {
  const { config, versions = [] } = (await readModel(folder, load.settings, report)) ?? {};
  if (!config || (config.backend !== 'tensorrt' && !canAccelerate(config))) return 0;
  validateConfig(config, report);
  const context = backendContext(load, config, folder.path, report);
  (config.backend === 'tensorrt' ? tensorrt : accelerated).configure(context);
  context.parameters.reportUnread();
  const options = readTensorRtOptions(context);
  const named = config.instance_group.map(({ gpus }) => gpus);
  const gpus = load.gpus.filter(
    ({ ordinal }) => named.length === 0 || named.some((list) => list.length === 0 || list.includes(ordinal)),
  );

  let count = 0;
  for (const version of versions) {
    const where = {
      folder: join(folder.path, String(version)),
      name: modelFileName(config),
      place: at(config, 'default_model_filename'),
    };
    const file = await findModelFile(load.engine, { ...where, kinds: ['tensorrt_plan', 'onnx'] }, report);
    if (!file?.onnx || report.failed) continue;
    const builder = await EngineBuilder.create(context, options);
    const fits = ({ builderVersion, computeCapability }: TensorRtPlanHeader) =>
      builderVersion === builder.runtime.version &&
      gpus.every((gpu) => gpu.computeCapability === (computeCapability ?? gpu.computeCapability));
    if (file.inspection.plan && fits(file.inspection.plan)) continue;
    const recipe = await builder.prepare(file, config, `${config.name}:${version}`);
    if (recipe && (await builder.provide(recipe, gpus, true))) count++;
  }
  return count;
}
