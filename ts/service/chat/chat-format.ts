/** Turns a conversation into one model's prompt, with that model's own chat template. */

import { Template } from '@huggingface/jinja';
import { BadParameter, messageOf } from '../../base/errors.js';
import type { ChatSettings } from '../../models/plan/chat.js';
import type { ChatTool } from '../../protocol/chat.js';
import { GENERIC_SYNTAX, inlineTools } from './generic-tools.js';
import { restoreReasoningTags, type SpecialTokens, unescapeBreaks } from './special-tokens.js';
import type { TemplateMessage, TemplateRenderer, TemplateVariables } from './template-types.js';
import { findToolSyntax, type ToolCallSyntax } from './tool-syntax.js';

/** For a Python or JavaScript model with no template: a lone question as it is, and otherwise a transcript. */
const TRANSCRIPT = `
{%- if messages | length == 1 %}{{ messages[0].content }}
{%- else %}{% for message in messages %}{{ message.role + ': ' + message.content + '\\n' }}{% endfor %}assistant:
{%- endif %}`;

export interface Conversation {
  messages: TemplateMessage[];
  tools: readonly ChatTool[];
  /** More variables for the template. */
  variables: Record<string, unknown>;
}

export class ChatFormat {
  readonly toolSyntax: ToolCallSyntax;
  readonly #source: string;
  readonly #specialTokens: SpecialTokens;
  readonly #render: TemplateRenderer;
  /** Undefined if tools must be written into the messages. */
  readonly #renderWithTools: TemplateRenderer | undefined;
  readonly #takesSystem: boolean;

  constructor(
    { template = TRANSCRIPT, toolTemplate = template, variables }: ChatSettings,
    specialTokens: SpecialTokens,
  ) {
    const compile = (source: string): TemplateRenderer => {
      const parsed = new Template(source);
      return (given) => parsed.render({ ...variables, ...given, tools: given.tools ?? null });
    };
    this.#source = template;
    this.#specialTokens = specialTokens;
    this.#render = compile(template);
    const renderWithTools = toolTemplate === template ? this.#render : compile(toolTemplate);
    const ownSyntax = findToolSyntax(renderWithTools);
    this.#renderWithTools = ownSyntax && renderWithTools;
    this.toolSyntax = ownSyntax ?? GENERIC_SYNTAX;
    this.#takesSystem = showsSystemMessage(this.#render);
  }

  /** Whether the template reads a variable, such as `enable_thinking`. */
  reads(variable: string): boolean {
    return this.#source.includes(variable);
  }

  render({ messages, tools, variables }: Conversation): string {
    const native = this.#renderWithTools;
    const withTools = native ? messages.map((message) => this.#withArguments(message)) : inlineTools(messages, tools);
    const given: TemplateVariables = {
      ...variables,
      messages: this.#takesSystem ? withTools : foldSystemMessage(withTools),
      tools: native && tools.length > 0 ? tools : undefined,
      add_generation_prompt: true,
    };
    const kept = this.#specialTokens.keepAsText(given, 'messages');
    for (const message of kept.messages)
      if (message.role === 'assistant') message.content = restoreReasoningTags(message.content);
    try {
      return unescapeBreaks(native && given.tools ? native(kept) : this.#render(kept));
    } catch (error) {
      throw new BadParameter('messages', `the model's chat template fails on these messages: ${messageOf(error)}`);
    }
  }

  /** Gives the arguments of a message's calls the form that the template takes. */
  #withArguments(message: TemplateMessage): TemplateMessage {
    if (this.toolSyntax.takesJsonText || !message.tool_calls) return message;
    const parsed = message.tool_calls.map((call) => ({
      ...call,
      function: { ...call.function, arguments: JSON.parse(String(call.function.arguments)) },
    }));
    return { ...message, tool_calls: parsed };
  }
}

function showsSystemMessage(render: TemplateRenderer): boolean {
  const messages = ['system', 'user'].map((role) => ({ role, content: `Sample ${role} text.` }));
  try {
    return render({ messages, add_generation_prompt: true }).includes('Sample system text.');
  } catch {
    return false;
  }
}

/** Puts a leading system message before the first question, for a template that would refuse it or drop it. */
function foldSystemMessage(messages: TemplateMessage[]): TemplateMessage[] {
  const [first, second, ...rest] = messages;
  if (first?.role !== 'system') return messages;
  if (second?.role !== 'user') return [{ ...first, role: 'user' }, ...messages.slice(1)];
  return [{ ...second, content: `${first.content}\n\n${second.content}` }, ...rest];
}
