/** Finds a language model's chat template and special tokens: in files beside it, or else in its GGUF file. */

import { join } from 'node:path';
import { Template } from '@huggingface/jinja';
import type { DiagnosticCollector } from '../../base/diagnostic.js';
import { messageOf } from '../../base/errors.js';
import { kindOf, readText } from '../../base/files.js';
import { isRecord } from '../../base/rules.js';
import type { ModelConfig } from '../../config/schema.js';
import type { GgufInspection } from '../../native/addon.js';

/** What it takes to turn a conversation into a model's prompt. */
export interface ChatSettings {
  template?: string | undefined;
  /** The template for a conversation with tools, if the model has another for that. */
  toolTemplate?: string | undefined;
  /** The template's variables for tokens, such as `bos_token`. */
  variables: Record<string, string>;
  specialTokens: [text: string, id: number][];
}

const SAMPLE = { messages: [{ role: 'user', content: 'Hello' }], tools: null, add_generation_prompt: true };

interface ChatSource {
  /** The model's version folder, and then its own. */
  folders: string[];
  gguf: GgufInspection | undefined;
}

/** Undefined for a model that takes no prompt. */
export async function readChatSettings(
  config: ModelConfig,
  { folders, gguf }: ChatSource,
  report: DiagnosticCollector,
): Promise<ChatSettings | undefined> {
  if (!config.input.some(({ name }) => name === 'text_input')) return undefined;
  const read = async <T>(name: string, parse: (text: string) => T): Promise<T | undefined> => {
    for (const file of folders.map((folder) => join(folder, name))) {
      if ((await kindOf(file)) !== 'file') continue;
      // A warning, since the model's own code may be all that needs the file.
      const unusable = (error: unknown) =>
        report.warning(
          'chat-template',
          { file },
          `chat cannot use this file: ${messageOf(error)}`,
          'correct or remove it',
        );
      return readText(file).then(parse).catch(unusable);
    }
    return undefined;
  };
  const settings = gguf
    ? fromGguf(gguf)
    : fromTokenizer(await read('tokenizer_config.json', JSON.parse), await read('tokenizer.json', JSON.parse));
  const ownFile = await read('chat_template.jinja', readTemplate);
  const chosen = ownFile === undefined ? settings : { ...settings, template: ownFile, toolTemplate: undefined };
  try {
    if (chosen.template) new Template(chosen.template).render({ ...chosen.variables, ...SAMPLE });
  } catch (error) {
    const problem = `model '${config.name}' cannot chat, since its template fails: ${messageOf(error)}`;
    report.warning('chat-template', undefined, problem, 'put a corrected chat_template.jinja in its version folder');
  }
  return chosen;
}

function readTemplate(text: string): string {
  if (!text.trim()) throw new Error('it is empty');
  return text.replaceAll('\r\n', '\n');
}

function fromGguf({ texts, numbers, specialTokens }: GgufInspection): ChatSettings {
  const named = (name: string) => specialTokens[numbers[`tokenizer.ggml.${name}_token_id`]?.[0] ?? -1] ?? '';
  return {
    template: texts['tokenizer.chat_template'],
    toolTemplate: texts['tokenizer.chat_template.tool_use'],
    variables: { bos_token: named('bos'), eos_token: named('eos'), pad_token: named('padding') },
    specialTokens: Object.entries(specialTokens).map(([id, text]) => [text, Number(id)]),
  };
}

/** Reads the files that transformers saves a tokenizer in. */
function fromTokenizer(configFile: unknown, tokenizerFile: unknown): ChatSettings {
  const config = isRecord(configFile) ? configFile : {};
  const named = [config.chat_template].flat().map((it) => (isRecord(it) ? it : { name: 'default', template: it }));
  const template = (wanted: string) => textOf(named.find(({ name }) => name === wanted)?.template);
  const variables = Object.entries(config).filter(([key, value]) => key.endsWith('_token') && textOf(value));
  const added = [
    ...Object.entries(config.added_tokens_decoder ?? {}).map(([id, token]) => ({ ...token, id })),
    ...[isRecord(tokenizerFile) && tokenizerFile.added_tokens].flat().filter(isRecord),
  ];
  return {
    template: template('default'),
    toolTemplate: template('tool_use'),
    variables: Object.fromEntries(variables.map(([key, value]) => [key, textOf(value) ?? ''])),
    specialTokens: added.filter(({ special }) => special).map(({ content, id }) => [String(content), Number(id)]),
  };
}

/** A token is saved as its text, or as an object with `content`. */
function textOf(value: unknown): string | undefined {
  const text = isRecord(value) ? value.content : value;
  return typeof text === 'string' ? text : undefined;
}
