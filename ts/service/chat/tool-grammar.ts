/** The grammar that holds a model to valid tool calls, in llguidance's form of Lark. */

import type { ChatTool } from '../../protocol/chat.js';
import type { SpecialTokens } from './special-tokens.js';
import { findTrigger, ID_PATTERN, SAMPLE_ID, type ToolCallSyntax } from './tool-syntax.js';

export interface ToolUse {
  /** The tools that may be called. */
  tools: readonly ChatTool[];
  isRequired: boolean;
  isParallel: boolean;
}

/** As in `crates/backend-llama/src/grammar.rs`. Without a bound, a small model may write nothing but white space. */
const JSON_WHITE_SPACE = ' ?|\\n[ \\t]{0,20}';

/** `answerSchema` is the schema of an answer that calls nothing. Without one, that is any text. */
export function toolGrammar(
  { tools, isRequired, isParallel }: ToolUse,
  answerSchema: object | undefined,
  syntax: ToolCallSyntax,
  specialTokens: SpecialTokens,
): string {
  const literal = (text: string) =>
    specialTokens
      .split(text)
      .map((part) => (typeof part === 'number' ? `<[${part}]>` : part.split(SAMPLE_ID).map(quote).join(' ID ')))
      .join(' ');
  const calls = tools.map(({ function: tool }) => `${literal(tool.name + syntax.between)} ${argumentsRule(tool)}`);
  const more = isParallel && syntax.separator !== undefined ? `(${literal(syntax.separator)} call)*` : '';
  const trigger = findTrigger(syntax);
  const isToken = typeof specialTokens.split(trigger.text)[0] === 'number';
  const mayFollowText = !isRequired && !answerSchema;
  // A lazy rule ends at its first match, which takes the model out of free text.
  const lead = !mayFollowText || isToken ? 'lead:' : 'lead[lazy]:';
  const before = !mayFollowText ? '' : trigger.isTag || isToken ? 'TEXT' : '/\\s*/';
  return [
    `start: calls${isRequired ? '' : ` | ${answerSchema ? jsonRule(answerSchema, true) : 'TEXT'}`}`,
    `calls: lead ${literal(syntax.open.slice(trigger.text.length))} call ${more} ${literal(syntax.close)}`,
    `${lead} ${before} ${literal(trigger.text)}`,
    `call: ${calls.join('\n  | ')}`,
    'TEXT: /(.|\\n)*/',
    `ID: /${ID_PATTERN}/`,
  ].join('\n');
}

function quote(text: string): string {
  return text && JSON.stringify(text);
}

/** A function takes the arguments that it names and no others, unless its schema says so. */
function argumentsRule({ parameters, strict = false }: ChatTool['function']): string {
  const isClosed = !parameters || 'properties' in parameters;
  return jsonRule({ type: 'object', ...(isClosed && { additionalProperties: false }), ...parameters }, strict);
}

function jsonRule(schema: object, isStrict: boolean): string {
  const options = { whitespace_pattern: JSON_WHITE_SPACE, lenient: !isStrict, coerce_one_of: !isStrict };
  return `%json ${JSON.stringify({ ...schema, 'x-guidance': options })}`;
}
