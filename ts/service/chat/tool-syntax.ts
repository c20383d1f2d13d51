/** How a model writes a tool call. Its chat template shows that, by how it renders calls that are made up. */

import type { TemplateMessage, TemplateRenderer } from './template-types.js';

/**
 * The text around the names and arguments of calls: `open NAME between ARGUMENTS close`. Further calls each begin with
 * `separator` in place of `open`. The arguments are a JSON object. `SAMPLE_ID` stands for any call's id.
 */
export interface ToolCallSyntax {
  open: string;
  between: string;
  /** Undefined if the model makes one call at a time. */
  separator: string | undefined;
  close: string;
  /** Whether the template takes a call's arguments as JSON text, and not as an object. */
  takesJsonText: boolean;
}

/** Some templates accept only an id of nine letters and digits. */
export const SAMPLE_ID = 'sampleId0';
export const ID_PATTERN = '[a-zA-Z0-9]{9}';

const NAME = 'sample_function';
const DESCRIPTION = 'Sample description.';
const ANSWER = 'Sample answer.';
const ARGUMENTS = { sample_key: 'sample value' };
const NAME_OR_ARGUMENTS = /(sample_function|\{\s*"sample_key":\s*"sample value"\s*\})/;
const PARAMETERS = {
  type: 'object',
  properties: { sample_key: { type: 'string', description: 'A key.' } },
  required: [],
};
const TOOLS = [{ type: 'function', function: { name: NAME, description: DESCRIPTION, parameters: PARAMETERS } }];

/** Undefined if the template shows no tools, or writes arguments in another form than JSON. */
export function findToolSyntax(render: TemplateRenderer): ToolCallSyntax | undefined {
  const renderAnswer = (answer: Omit<TemplateMessage, 'role'>) => {
    try {
      const messages = [
        { role: 'user', content: 'Sample question.' },
        { role: 'assistant', ...answer },
      ];
      return render({ messages, tools: TOOLS, add_generation_prompt: false });
    } catch {
      return '';
    }
  };
  const [head = '', tail] = renderAnswer({ content: ANSWER }).split(ANSWER);
  if (tail === undefined || !head.includes(DESCRIPTION)) return undefined;

  /** The texts around the name and the arguments of each of `count` calls. */
  const renderCalls = (count: number, takesJsonText: boolean) => {
    const sent = { name: NAME, arguments: takesJsonText ? JSON.stringify(ARGUMENTS) : ARGUMENTS };
    const text = renderAnswer({
      content: '',
      tool_calls: Array(count).fill({ id: SAMPLE_ID, type: 'function', function: sent }),
    });
    const parts =
      text.startsWith(head) && text.endsWith(tail)
        ? text.slice(head.length, text.length - tail.length).split(NAME_OR_ARGUMENTS)
        : [];
    const isInOrder =
      parts.length === 4 * count + 1 && parts.every((part, index) => (part === NAME) === (index % 4 === 1));
    return isInOrder ? parts.filter((_, index) => index % 2 === 0) : [];
  };
  for (const takesJsonText of [false, true]) {
    const [open = '', between = '', close = ''] = renderCalls(1, takesJsonText);
    const [, , separator, secondBetween] = renderCalls(2, takesJsonText);
    if (!open.trim()) continue;
    // A template that numbers its calls has no one separator.
    const repeated = secondBetween === between ? separator : undefined;
    return { open: open.trimStart(), between, separator: repeated, close: close.trimEnd(), takesJsonText };
  }
  return undefined;
}

/** The text that starts the calls, and whether it may follow other text. Only a tag may, since JSON is common in answers. */
export function findTrigger({ open }: ToolCallSyntax): { text: string; isTag: boolean } {
  const [tag] = /^(<[^>]+>|\[\w+\])/.exec(open) ?? [];
  return { text: tag ?? open.split(SAMPLE_ID)[0] ?? open, isTag: tag !== undefined };
}
