/** Reads the members of a chat request that constrain its answer: its tools and its `response_format`. */

import { BadParameter } from '../../base/errors.js';
import { BOOLEAN, isRecord } from '../../base/rules.js';
import type { ChatTool } from '../../protocol/chat.js';
import { type JsonBody, readMember } from '../members.js';
import { mistake } from './messages.js';
import type { ToolUse } from './tool-grammar.js';

const TOOL_NAME = /^[\w.:-]{1,128}$/;

/** The tools to describe to the model, and how it may call them. Undefined if it may call none. */
export function readTools(body: JsonBody): (ToolUse & { described: ChatTool[] }) | undefined {
  const described = (readMember<unknown[]>(body, 'tools', ['a list', Array.isArray]) ?? []).map(readTool);
  const names = described.map((tool) => tool.function.name);
  const repeated = names.find((name, index) => names.indexOf(name) !== index);
  if (repeated) throw new BadParameter('tools', `two tools are named '${repeated}'; rename one`);
  const isParallel = readMember<boolean>(body, 'parallel_tool_calls', BOOLEAN) ?? true;
  const choice = body.tool_choice ?? 'auto';
  if (choice === 'none' || (choice === 'auto' && described.length === 0)) return undefined;
  if (described.length === 0)
    throw new BadParameter('tool_choice', "'tool_choice' asks for a call, and there are no 'tools'");
  if (choice === 'auto' || choice === 'required')
    return { described, tools: described, isRequired: choice === 'required', isParallel };
  const named = isRecord(choice) && isRecord(choice.function) && choice.function.name;
  const tools = described.filter((tool) => tool.function.name === named);
  if (tools.length > 0) return { described, tools, isRequired: true, isParallel: false };
  throw mistake(
    'tool_choice',
    "none, auto, required, or { type: 'function', function: { name } } of one of 'tools'",
    choice,
  );
}

function readTool(tool: unknown, index: number): ChatTool {
  const path = `tools[${index}]`;
  if (!isRecord(tool) || tool.type !== 'function' || !isRecord(tool.function))
    throw mistake(path, "{ type: 'function', function: { name, description, parameters } }", tool);
  const {
    name,
    description = '',
    parameters = { type: 'object', properties: {} },
    strict,
  } = withoutNulls(tool.function);
  if (typeof name !== 'string' || !TOOL_NAME.test(name))
    throw mistake(`${path}.function.name`, "up to 128 letters, digits, '_', '-', '.' and ':'", name);
  if (typeof description !== 'string') throw mistake(`${path}.function.description`, 'a string', description);
  if (!isRecord(parameters) || (parameters.type ?? 'object') !== 'object')
    throw mistake(`${path}.function.parameters`, 'the JSON schema of an object', parameters);
  return { type: 'function', function: { name, description, parameters, ...(strict === true && { strict }) } };
}

function withoutNulls(members: JsonBody): JsonBody {
  return Object.fromEntries(Object.entries(members).filter(([, value]) => value !== null));
}

/** The JSON schema that the answer must follow, if any. */
export function readAnswerSchema(body: JsonBody): object | undefined {
  const format = readMember<JsonBody>(body, 'response_format', ['an object', isRecord]);
  if (!format || format.type === 'text') return undefined;
  // llama-server takes a schema beside `json_object`.
  const holder = format.type === 'json_object' ? format : format.type === 'json_schema' && format.json_schema;
  const schema = isRecord(holder) && (holder.schema ?? { type: 'object' });
  if (isRecord(schema)) return schema;
  throw mistake(
    'response_format',
    'the type text, json_object, or json_schema with { json_schema: { schema } }',
    format,
  );
}
