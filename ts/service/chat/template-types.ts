/** What a chat template is given. The forms are those of transformers. */

export interface TemplateMessage {
  role: string;
  content: string;
  name?: string | undefined;
  reasoning_content?: string | undefined;
  tool_calls?: { id: string; type: 'function'; function: { name: string; arguments: unknown } }[] | undefined;
  tool_call_id?: string | undefined;
}

export interface TemplateVariables {
  messages: TemplateMessage[];
  tools?: readonly object[] | undefined;
  /** Whether to end with the start of the assistant's turn. */
  add_generation_prompt: boolean;
}

export type TemplateRenderer = (variables: TemplateVariables) => string;
