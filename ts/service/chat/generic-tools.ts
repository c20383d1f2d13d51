/** Tools for a model whose template has none, or none in JSON. They are described, called and answered in plain messages. */

import type { ChatTool } from '../../protocol/chat.js';
import type { TemplateMessage } from './template-types.js';
import type { ToolCallSyntax } from './tool-syntax.js';

/** The syntax of Hermes and Qwen, which more models have seen than any other. */
export const GENERIC_SYNTAX: ToolCallSyntax = {
  open: '<tool_call>\n{"name": "',
  between: '", "arguments": ',
  separator: '}\n</tool_call>\n<tool_call>\n{"name": "',
  close: '}\n</tool_call>',
  takesJsonText: true,
};

/** Rewrites a conversation so that it has no calls and no `tool` role, and its system message describes `tools`. */
export function inlineTools(messages: TemplateMessage[], tools: readonly ChatTool[]): TemplateMessage[] {
  const plain: TemplateMessage[] = [];
  for (const [index, { tool_calls = [], ...message }] of messages.entries()) {
    const previous = plain.at(-1);
    const result = `<tool_response>\n${message.content}\n</tool_response>`;
    if (message.role !== 'tool')
      plain.push({ ...message, content: joinLines(message.content, ...tool_calls.map(writeCall)) });
    // Many templates need the roles to alternate.
    else if (previous && messages[index - 1]?.role === 'tool') previous.content = joinLines(previous.content, result);
    else plain.push({ role: 'user', content: result });
  }
  if (tools.length === 0) return plain;
  const system = plain[0]?.role === 'system' ? plain.shift() : undefined;
  return [{ role: 'system', content: joinLines(system?.content, describeTools(tools)) }, ...plain];
}

function describeTools(tools: readonly ChatTool[]): string {
  const described = tools.map(({ function: { name, description, parameters } }) =>
    JSON.stringify({ name, description, parameters }),
  );
  return joinLines(
    'You can call these functions:',
    ...described,
    'To call one, write its name and its arguments as JSON:',
    writeCall({ function: { name: 'NAME', arguments: '{"KEY": VALUE}' } }),
    'If none is needed, answer directly.',
  );
}

function writeCall({ function: call }: { function: { name: string; arguments: unknown } }): string {
  const { open, between, close } = GENERIC_SYNTAX;
  return `${open}${call.name}${between}${call.arguments}${close}`;
}

function joinLines(...texts: (string | undefined)[]): string {
  return texts.filter(Boolean).join('\n');
}
