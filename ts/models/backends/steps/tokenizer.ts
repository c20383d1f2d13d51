import { STEP_FILES } from '../../../config/platforms.js';
import { findProblem } from '../../formats.js';
import { inspectFile } from '../../model-file.js';
import { MAX_UINT32, readChoice, readCount, step } from './step.js';

/** While it works, the tokenizer holds about a hundred bytes for each byte of text. */
const DEFAULT_MAX_TEXT_BYTES = 2 ** 20;

export const tokenizer = step((context) => {
  const { config, engine, parameters, report } = context;
  const name = config.default_model_filename || STEP_FILES.tokenizer;
  const options = {
    maxLength: readCount(context, 'max_length'),
    truncation: readChoice(context, 'truncation', ['right', 'left', 'refuse']),
    padId: parameters.integer('pad_id', MAX_UINT32),
    padToMaxLength: readChoice(context, 'padding', ['longest', 'max_length']) === 'max_length',
    addSpecialTokens: parameters.boolean('add_special_tokens') ?? true,
    lowercase: parameters.boolean('lowercase') ?? false,
    maxTextBytes: readCount(context, 'max_text_bytes') ?? DEFAULT_MAX_TEXT_BYTES,
  };
  return async ({ source, types, find }) => {
    const file = await find(name, { required: true });
    if (!file) return undefined;
    const inspection = await inspectFile(engine, file);
    const problem = ['git_lfs_pointer', 'html', 'empty'].includes(inspection.kind) && findProblem(inspection, name);
    if (problem) return report.error('wrong-format', { file }, problem.message, problem.fix);
    return engine.port.openTokenizer(source, types, { ...options, file });
  };
});
