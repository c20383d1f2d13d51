import { mkdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { chatModelFile } from '../../dist/benches/language-model.js';
import { type Files, folder, parameter } from './repository.js';

export const user = (content: string) => [{ role: 'user' as const, content }];

export const WEATHER = {
  type: 'function' as const,
  function: {
    name: 'get_weather',
    description: 'The weather in a city.',
    parameters: {
      type: 'object',
      properties: { city: { enum: ['Paris', 'Rome'] }, days: { type: 'integer', minimum: 1, maximum: 7 } },
      required: ['city', 'days'],
      additionalProperties: false,
    },
  },
};

/** A repository with the real language model as `smol`. */
export async function smolRepository(parameters: Record<string, string | number> = {}, files: Files = {}, config = '') {
  const settings = Object.entries(parameters).map(([key, value]) => parameter(key, value));
  const root = folder({
    ...((config || settings.length > 0) && { 'smol/config.pbtxt': config + settings.join('') }),
    ...files,
  });
  mkdirSync(join(root, 'smol/1'), { recursive: true });
  symlinkSync(await chatModelFile(), join(root, 'smol/1/model.gguf'));
  return root;
}

/** The values of a response's server-sent events. */
export async function events(response: Response) {
  const lines = (await response.text()).split('\n\n').filter(Boolean);
  return lines.map((line) => (line === 'data: [DONE]' ? '[DONE]' : JSON.parse(line.replace(/^data: /, ''))));
}

export async function textOf(chunks): Promise<string> {
  let text = '';
  for await (const { choices } of chunks) text += choices[0]?.delta.content ?? '';
  return text;
}
