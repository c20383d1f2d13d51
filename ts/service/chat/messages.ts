/** Checks a chat request's messages, and gives them the form that templates take. */

import { BadParameter } from '../../base/errors.js';
import { isRecord, show } from '../../base/rules.js';
import { isJson } from './answer-parser.js';
import type { TemplateMessage } from './template-types.js';

/** Templates run on the event loop, so their work is bounded. */
const MAX_MESSAGES = 4096;

const ROLES = ['system', 'developer', 'user', 'assistant', 'tool'];

export function readMessages(given: unknown): TemplateMessage[] {
  if (!Array.isArray(given) || given.length === 0) throw mistake('messages', 'a list of one or more messages', given);
  if (given.length > MAX_MESSAGES)
    throw new BadParameter(
      'messages',
      `there are ${given.length} messages, and the limit is ${MAX_MESSAGES}; drop the oldest`,
    );
  const messages = given.map((message, index) => readMessage(message, `messages[${index}]`));
  // Some templates show which function a result is from.
  const names = new Map(
    messages.flatMap(({ tool_calls = [] }) => tool_calls.map((call) => [call.id, call.function.name])),
  );
  for (const message of messages) {
    const name = names.get(message.tool_call_id ?? '');
    if (message.role === 'tool' && name) message.name ??= name;
  }
  return messages;
}

function readMessage(message: unknown, path: string): TemplateMessage {
  if (!isRecord(message)) throw mistake(path, "an object with 'role' and 'content'", message);
  const { role, content, tool_calls: calls } = message;
  if (typeof role !== 'string' || !ROLES.includes(role))
    throw mistake(`${path}.role`, `one of ${ROLES.join(', ')}`, role);
  const unsupported = ['audio', 'function_call'].find((key) => message[key]);
  if (unsupported)
    throw new BadParameter(`${path}.${unsupported}`, `'${unsupported}' is not supported; leave it out of ${path}`);
  const read: TemplateMessage = {
    // Few templates know OpenAI's newer name.
    role: role === 'developer' ? 'system' : role,
    content: readContent(role === 'assistant' ? (content ?? message.refusal ?? '') : content, `${path}.content`),
  };
  // Templates test for a member's presence, so none is left undefined.
  for (const key of ['name', 'reasoning_content', 'tool_call_id'] as const)
    if ((message[key] ?? undefined) !== undefined) read[key] = readString(message[key], `${path}.${key}`);
  if (calls && !Array.isArray(calls)) throw mistake(`${path}.tool_calls`, 'a list', calls);
  if (Array.isArray(calls) && calls.length > 0)
    read.tool_calls = calls.map((call, index) => readCall(call, `${path}.tool_calls[${index}]`));
  return read;
}

function readContent(content: unknown, path: string): string {
  if (!Array.isArray(content)) return readString(content, path);
  const readPart = (part: unknown, index: number) => {
    const type = isRecord(part) ? part.type : part;
    if (isRecord(part) && (type === 'text' || type === 'refusal'))
      return readString(part[type], `${path}[${index}].${type}`);
    throw new BadParameter(
      `${path}[${index}]`,
      `${path}[${index}] has the type ${show(type)}, and only 'text' is supported`,
    );
  };
  return content.map(readPart).join('\n');
}

function readCall(call: unknown, path: string): NonNullable<TemplateMessage['tool_calls']>[number] {
  if (!isRecord(call) || !isRecord(call.function)) throw mistake(path, "an object with 'id' and 'function'", call);
  const name = readString(call.function.name, `${path}.function.name`);
  const json = readString(call.function.arguments, `${path}.function.arguments`) || '{}';
  if (!isJson(json)) throw mistake(`${path}.function.arguments`, 'JSON', json);
  return { id: readString(call.id, `${path}.id`), type: 'function', function: { name, arguments: json } };
}

function readString(value: unknown, path: string): string {
  if (typeof value === 'string') return value;
  throw mistake(path, 'a string', value);
}

export function mistake(path: string, wanted: string, value: unknown): BadParameter {
  return new BadParameter(path, `'${path}' takes ${wanted}, got ${show(value)}`);
}
