import { isRecord } from '../../base/rules.js';
import { suggest } from '../../base/suggest.js';
import { STEP_FILES } from '../../config/platforms.js';
import { at } from '../../config/schema.js';
import type { BackendConfigureContext } from '../backend.js';
import { findProblem } from '../formats.js';
import { inspectFile } from '../model-file.js';
import { MAX_UINT32, readChoice, readCount, step } from './step.js';

/** While it works, the tokenizer holds about a hundred bytes for each byte of text. */
const DEFAULT_MAX_TEXT_BYTES = 2 ** 20;

const DEFAULT_MAX_REQUEST_TOKENS = 2 ** 22;
/** Each window is a row for the model to run. This is 256 of BERT's, which cover about 75,000 words. */
const DEFAULT_MAX_WINDOWED_TOKENS = 2 ** 17;

export const tokenizer = step((context) => {
  const { config, engine, parameters, report } = context;
  const name = config.default_model_filename || STEP_FILES.tokenizer;
  const truncation = readChoice(context, 'truncation', ['right', 'left', 'refuse', 'windows']);
  const options = {
    maxLength: readCount(context, 'max_length'),
    overflow: truncation,
    stride: parameters.integer('stride', MAX_UINT32),
    padId: parameters.integer('pad_id', MAX_UINT32),
    padding: readChoice(context, 'padding', ['longest', 'max_length', 'none']) ?? 'longest',
    addSpecialTokens: parameters.boolean('add_special_tokens') ?? true,
    lowercase: parameters.boolean('lowercase') ?? false,
    maxTextBytes: readCount(context, 'max_text_bytes') ?? DEFAULT_MAX_TEXT_BYTES,
    maxRequestTokens:
      readCount(context, 'max_request_tokens') ??
      (truncation === 'windows' ? DEFAULT_MAX_WINDOWED_TOKENS : DEFAULT_MAX_REQUEST_TOKENS),
    prompts: readPrompts(context),
  };
  return async ({ source, types, find }) => {
    const file = await find(name, { required: true });
    if (!file) return undefined;
    const inspection = await inspectFile(engine, file);
    const problem = ['git_lfs_pointer', 'html', 'empty'].includes(inspection.kind) && findProblem(inspection, name);
    if (problem) return report.error('wrong-format', { file }, problem.message, problem.fix);
    return engine.runtimes.open('tokenizer', source, { types, settings: { ...options, file } });
  };
});

function readPrompts({ config, parameters, report }: BackendConfigureContext) {
  const prompts = parameters.read('prompts', 'a JSON object such as {"query": "query: "}', parsePrompts);
  const defaultPromptName = parameters.text('default_prompt_name');
  const names = Object.keys(prompts ?? {});
  if (defaultPromptName !== undefined && !names.includes(defaultPromptName)) {
    const problem = `model '${config.name}' has no prompt named '${defaultPromptName}'`;
    const fix = names.length > 0 ? suggest(defaultPromptName, names) : 'give it in the parameter prompts';
    report.error('invalid-parameter', at(config, 'parameters', 'default_prompt_name'), problem, fix);
  }
  return { byName: prompts ?? {}, default: defaultPromptName };
}

function parsePrompts(text: string): Record<string, string> | undefined {
  try {
    const prompts = JSON.parse(text);
    const isValid = isRecord(prompts) && Object.values(prompts).every((prompt) => typeof prompt === 'string');
    return isValid ? (prompts as Record<string, string>) : undefined;
  } catch {
    return undefined;
  }
}
