/** Makes a model of a bare file, in a repository of its own, so that it can be optimized as any other. */

import { join, resolve } from 'node:path';
import type { ServerContext } from '../../backends/context.js';
import { inspectFile, withinFolder } from '../../backends/model-file.js';
import { invalid } from '../../base/errors.js';
import { configType } from '../../config/datatypes.js';
import { create, type ModelConfig } from '../../config/schema.js';
import { type AddModelRequest, addModel, nameFor } from '../init/add-model.js';
import type { Converter } from './converter.js';
import { findSourceModel, type SourceModel } from './source-model.js';

/** `inputs` describes the inputs of a TorchScript file, which does not declare them. */
export async function openModelFile(
  { file, inputs, work }: { file: string; inputs: ModelConfig['input']; work: string },
  converter: Converter,
  context: ServerContext,
): Promise<SourceModel> {
  const repository = join(work, 'original');
  const name = nameFor(file);
  const path = resolve(file);
  const { kind } = await inspectFile(context.engine, await withinFolder(path));
  const add = async (served: string, known: Partial<AddModelRequest> = {}) => {
    await addModel(
      { file: served, repository, name, maxBatchSize: undefined, input: [], output: [], ...known },
      context,
    );
    return findSourceModel(name, [repository], context);
  };
  if (kind !== 'torchscript' && inputs.length > 0) throw invalid(`${file} declares its own inputs; leave out --input`);

  if (kind === 'torchscript') {
    if (inputs.length === 0)
      throw invalid(
        'TorchScript does not declare its inputs; name each without its batch axis, as in --input=INPUT__0:FP32:3,224,224',
      );
    const { outputs = [], fixedBatch } = await converter.findOutputs({ kind, path }, inputs);
    const output = outputs.map(({ name, datatype, dims }) =>
      create('ModelOutput', { name, data_type: configType(datatype), dims: dims.map(BigInt) }),
    );
    return add(file, { input: inputs, output, maxBatchSize: fixedBatch });
  }
  if (kind !== 'torch_export') return add(file);
  // No backend serves a program, so its ONNX export stands for it. The converter has compared the two.
  const source = { kind, path };
  return { ...(await add(await converter.exportProgram(source))), source };
}
