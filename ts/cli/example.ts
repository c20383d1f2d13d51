/** Makes an example curl command for one of the loaded models. */

import { elementCount, plainElement } from '../protocol/sample-values.js';
import type { TensorMetadata } from '../protocol/types.js';
import type { Server } from '../server/types.js';

const MAX_ELEMENTS = 32;

export async function exampleCommand(server: Server, origin: string): Promise<string> {
  const loaded = server.models.filter(({ state }) => state === 'READY');
  // A client may already have unloaded one.
  const described = await Promise.all(loaded.map(({ name }) => server.metadata(name).catch(() => [])));
  const ready = described.flat();
  const generator = ready.find(({ platform }) => platform === 'llama');
  if (generator)
    return `curl ${origin}/v1/completions -d ${quote({ model: generator.name, prompt: 'Once upon a time' })}`;

  const size = (inputs: TensorMetadata[]) => inputs.reduce((sum, { shape }) => sum + elementCount(shape), 0);
  const small = ready.find(({ inputs }) => inputs.length > 0 && size(inputs) <= MAX_ELEMENTS);
  const url = (name: string) => `${origin}/v2/models/${encodeURIComponent(name).replaceAll("'", '%27')}`;
  if (!small) return `curl ${ready[0] ? url(ready[0].name) : `${origin}/v2`}`;

  const inputs = small.inputs.map(({ name, datatype, shape }) => {
    const element = plainElement(name, datatype);
    return { name, datatype, shape: shape.map(Math.abs), data: Array(elementCount(shape)).fill(element) };
  });
  return `curl ${url(small.name)}/infer -d ${quote({ inputs })}`;
}

function quote(body: object): string {
  return `'${JSON.stringify(body).replaceAll("'", '\\u0027')}'`;
}
