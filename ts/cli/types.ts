/** `nereid types`: each model's tensors as a TypeScript type. */

import { createContext } from '../backends/context.js';
import { DiagnosticCollector } from '../base/diagnostic.js';
import { invalid, LoadError } from '../base/errors.js';
import { writeOutput } from '../base/full-disk.js';
import { wireType } from '../config/datatypes.js';
import type { ModelConfig } from '../config/schema.js';
import { ModelManager } from '../models/control/manager.js';
import { findModels } from '../models/control/startup.js';
import { describeModel } from '../models/plan/description.js';
import { describeFlags, flag, text } from '../options/arguments.js';
import { resolveOptions, type ServerOptions } from '../options/options.js';
import { readModel } from '../repository/folder.js';
import { withEngine } from '../server/create.js';
import { parseRepositoryCommand } from './flags.js';

type ModelSignature = Pick<ModelConfig, 'name' | 'input' | 'output'>;

interface TypesFlags {
  output?: string;
  url?: string;
}

const FLAGS = [
  flag('output', text('FILE'), 'Default: standard output', (state: TypesFlags, output) =>
    Object.assign(state, { output }),
  ),
  flag(
    'url',
    text('URL'),
    "Describe a running server's loaded models instead, Triton's too.",
    (state: TypesFlags, url) => Object.assign(state, { url }),
  ),
];

export const TYPES_HELP = `Usage: nereid types [--model-repository=PATH] [--load-model=NAME] [FLAGS]

Writes the type Models, for createServer<Models>() and createClient<Models>(url). With it a wrong model name, tensor
name or array type fails to compile. Each model is loaded to complete its config. If it cannot load on this machine,
the tensors that its config lists are used.

${describeFlags(FLAGS)}`;

export async function types(args: readonly string[]): Promise<number> {
  const state: TypesFlags = {};
  const { server } = parseRepositoryCommand(
    args,
    FLAGS.map((own) => flag(own.name, own.type, undefined, (_, value) => own.apply(state, value))),
  );
  if (state.url && server.modelRepository) throw invalid('pass --url or --model-repository, not both');
  const models = await (state.url ? askServer(state.url) : readRepository(server));
  if (models.length === 0)
    throw invalid(`there are no models to describe${state.url ? '; load them first, or pass --model-repository' : ''}`);
  const source = `// Written by \`nereid types\`. Run it again when a model changes.\n\nexport type Models = {\n${models.map(print).join('')}};\n`;
  if (state.output) await writeOutput(state.output, source, '--output');
  else process.stdout.write(source);
  return 0;
}

async function askServer(url: string): Promise<ModelSignature[]> {
  // Imported late, since undici would add to the start of every command.
  const client = (await import('../client/node.js')).createClient(url);
  try {
    const names = new Set((await client.index({ ready: true })).map(({ name }) => name));
    return (await Promise.all([...names].map((name) => client.config(name)))) as unknown as ModelSignature[];
  } finally {
    await client.close();
  }
}

async function readRepository(options: ServerOptions): Promise<ModelSignature[]> {
  const settings = resolveOptions(options);
  const folders = await findModels(settings);
  return withEngine(settings, async (engine) => {
    const manager = new ModelManager(await createContext(engine, settings));
    const models: ModelSignature[] = [];
    for (const folder of folders) {
      const report = new DiagnosticCollector({ file: folder.path });
      const { config } = (await readModel(folder, settings, report)) ?? {};
      if (!config || report.failed) throw new LoadError(`cannot read model '${folder.name}'`, report.errors);
      try {
        await manager.loadFolder(folder);
        models.push(JSON.parse(describeModel(engine, folder.name).config));
      } catch (error) {
        if (!listsTensors(config)) throw error;
        models.push(config);
      }
      await manager.unload(folder.name, 'unloaded', { dependents: true });
    }
    return models;
  });
}

function listsTensors({ input, output }: ModelConfig): boolean {
  return [input, output].every(
    (tensors) => tensors.length > 0 && tensors.every(({ data_type }) => data_type !== 'TYPE_INVALID'),
  );
}

function print({ name, input, output }: ModelSignature): string {
  const key = (text: string) => (/^[A-Za-z_$][\w$]*$/.test(text) ? text : JSON.stringify(text));
  const members = (tensors: (ModelSignature['output'][number] | ModelSignature['input'][number])[]) =>
    tensors
      .map((t) => `      ${key(t.name)}${'optional' in t && t.optional ? '?' : ''}: '${wireType(t.data_type)}';\n`)
      .join('');
  return `  ${key(name)}: {\n    inputs: {\n${members(input)}    };\n    outputs: {\n${members(output)}    };\n  };\n`;
}
