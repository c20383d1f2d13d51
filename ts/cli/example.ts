/** Makes an example curl command for one of the loaded models. */

import { shellWord } from '../base/shell.js';
import { describeModel } from '../models/plan/description.js';
import type { Engine } from '../native/engine.js';
import { elementCount, findImageInputs, plainElement } from '../protocol/sample-values.js';
import type { TensorMetadata } from '../protocol/types.js';
import type { Server } from '../server/types.js';

const MAX_ELEMENTS = 32;
/** The most free axes in a made-up tensor: a batch and a length. More are an image's sides, which 1 would not fit. */
const MAX_FREE_AXES = 2;

export async function exampleCommand(server: Server, engine: Engine, origin: string): Promise<string> {
  const loaded = server.models.filter(({ state }) => state === 'READY');
  // A client may already have unloaded one.
  const described = await Promise.all(loaded.map(({ name }) => server.metadata(name).catch(() => [])));
  const ready = described.flat();
  const generator = ready.find(({ platform }) => platform === 'llama');
  if (generator)
    return `curl ${origin}/v1/completions -d ${quote({ model: generator.name, prompt: 'Once upon a time' })}`;

  const url = (name: string) => `${origin}/v2/models/${encodeURIComponent(name).replaceAll("'", '%27')}`;
  const small = ready.find(({ inputs }) => canBeMadeUp(inputs));
  if (!small) return `curl ${ready[0] ? url(ready[0].name) : `${origin}/v2`}`;

  const configOf = async (name: string) => JSON.parse(describeModel(engine, name).config);
  const [image] = await configOf(small.name)
    .then((config) => findImageInputs(config, configOf))
    .catch(() => []);
  if (image) return `curl ${url(small.name)}/generate -F ${shellWord(`${image}=@photo.jpg`)}`;

  const inputs = small.inputs.map(({ name, datatype, shape }) => {
    const element = plainElement(name, datatype);
    return { name, datatype, shape: shape.map(Math.abs), data: Array(elementCount(shape)).fill(element) };
  });
  return `curl ${url(small.name)}/infer -d ${quote({ inputs })}`;
}

function canBeMadeUp(inputs: TensorMetadata[]): boolean {
  const elements = inputs.reduce((sum, { shape }) => sum + elementCount(shape), 0);
  const hasFewFreeAxes = inputs.every(({ shape }) => shape.filter((size) => size < 0).length <= MAX_FREE_AXES);
  return inputs.length > 0 && elements <= MAX_ELEMENTS && hasFewFreeAxes;
}

function quote(body: object): string {
  return `'${JSON.stringify(body).replaceAll("'", '\\u0027')}'`;
}
