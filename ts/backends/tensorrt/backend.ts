import { basename } from 'node:path';
import { messageOf } from '../../base/errors.js';
import { at } from '../../config/schema.js';
import type { Backend, BackendConfigureContext, OpenedModel, OpenModelRequest } from '../backend.js';
import { onnx } from '../onnx/backend.js';
import { EngineBuilder } from './builder.js';
import { install } from './install.js';
import { isOffGpu, readTensorRtOptions, type TensorRtOptions } from './options.js';
import { explainRefusal, isRefusal } from './refusal.js';
import { tensorrt as runtime } from './runtime.js';

export const tensorrt: Backend = {
  runtime,
  install,
  fileKinds: () => ['tensorrt_plan', 'onnx'],
  declaresTensors: true,
  needsGpu: true,
  hasGraphs: true,

  configure(context) {
    const { config, report } = context;
    for (const group of config.instance_group.filter(isOffGpu)) {
      const problem = `model '${config.name}' has kind ${group.kind}, but TensorRT supports only GPU instances`;
      report.error('invalid-instance-group', at(group, 'kind'), problem, 'write `kind: KIND_GPU`');
    }
    const options = readTensorRtOptions(context);
    return (request) => open(context, options, request);
  },
};

/** An onnxruntime model whose config names the TensorRT accelerator. */
export const accelerated: Backend = {
  ...tensorrt,
  fileKinds: () => ['onnx'],

  configure(context) {
    onnx.configure({ ...context, isAccelerated: true });
    return tensorrt.configure(context);
  },
};

async function open(
  context: BackendConfigureContext,
  options: TensorRtOptions,
  request: OpenModelRequest,
): Promise<OpenedModel | undefined> {
  const { engine, gpus, report } = context;
  const { config, source, files } = request;
  const builder = await EngineBuilder.create(context, options);
  const used = gpus.filter(({ ordinal }) => source.instances.some(({ gpu }) => gpu === ordinal));
  const openPlans = (planOf: (instance: { gpu?: number; file: string }) => string) => {
    const instances = source.instances.map((instance) => ({ ...instance, file: planOf(instance) }));
    return engine.runtimes.open('tensorrt', { ...source, instances }, { allowHostCode: options.allowHostCode });
  };

  const [file] = files;
  if (!file) return undefined;
  if (files.every(({ inspection }) => inspection.plan)) {
    try {
      return { model: await openPlans((instance) => instance.file) };
    } catch (error) {
      if (!isRefusal(error)) throw error;
      const { message, fix } = explainRefusal(messageOf(error), file.inspection.plan, builder.runtime, used);
      if (!file.onnx) return report.error('plan-refused', { file: file.path }, message, fix);
      const instead = `an engine is built from ${basename(file.onnx)} instead; remove the plan to end this warning`;
      report.warning('stale-plan', { file: file.path }, message, instead);
    }
  }

  const recipe = await builder.prepare(files.find(({ onnx: path }) => path) ?? file, config, source.label);
  if (!recipe) return undefined;
  for (const useCache of [true, false]) {
    const engines = await builder.provide(recipe, used, useCache);
    if (!engines) return undefined;
    try {
      const model = await openPlans(({ gpu }) => engines[used.findIndex(({ ordinal }) => ordinal === gpu)]?.path ?? '');
      return { model, builtFrom: recipe };
    } catch (error) {
      if (!isRefusal(error) || !engines.some(({ wasCached }) => wasCached)) throw error;
      context.settings.logger.warn(
        `${source.label}: the cached engine does not fit, and is rebuilt: ${messageOf(error)}`,
      );
    }
  }
  return undefined;
}
