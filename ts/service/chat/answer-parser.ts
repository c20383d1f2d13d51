/** Divides a model's text, as it comes, into its reasoning, its content and its tool calls. */

import { randomBytes } from 'node:crypto';
import type { ChatDelta, ToolCall } from '../../protocol/chat.js';
import { escapeRegExp } from './special-tokens.js';
import { findTrigger, ID_PATTERN, SAMPLE_ID, type ToolCallSyntax } from './tool-syntax.js';

export const THINK_START = '<think>';
export const THINK_END = '</think>';

/** How an answer is to be read. */
export interface AnswerForm {
  /** `open` if the prompt has begun the reasoning, and `possible` if the model may. */
  reasoning: 'open' | 'possible' | 'none';
  /** Set if the model may call tools. */
  tools: { syntax: ToolCallSyntax; names: readonly string[] } | undefined;
}

export class AnswerParser {
  readonly #form: AnswerForm;
  readonly #trigger: { text: string; isTag: boolean } | undefined;
  /** `start` is before the content's first character, where only reasoning and a bare trigger can begin. */
  #part: 'start' | 'reasoning_content' | 'content' | 'calls';
  #mayReason: boolean;
  /** Whether white space is dropped, as it is after a tag. */
  #isAfterTag: boolean;
  /** The text that may yet turn out to be markup. */
  #held = '';

  constructor(form: AnswerForm) {
    this.#form = form;
    this.#trigger = form.tools && findTrigger(form.tools.syntax);
    this.#part = form.reasoning === 'open' ? 'reasoning_content' : 'start';
    this.#mayReason = form.reasoning === 'possible';
    this.#isAfterTag = form.reasoning === 'open';
  }

  /** Takes more text, and returns what is now certain. Tool calls come only after the last. */
  push(text: string, isLast: boolean): ChatDelta {
    const delta: ChatDelta = {};
    this.#held += text;
    while (this.#part !== 'calls' && this.#readToNextMarker(delta, isLast));
    if (!isLast || this.#part !== 'calls' || !this.#form.tools) return delta;
    const calls = parseToolCalls(this.#held, this.#form.tools);
    if (calls.length > 0) return { ...delta, tool_calls: calls.map((call, index) => ({ index, ...call })) };
    // What is no whole call is still the model's answer.
    return { ...delta, content: (delta.content ?? '') + this.#held };
  }

  /** Moves held text to `delta`. Returns whether it came to a marker, after which more may be read. */
  #readToNextMarker(delta: ChatDelta, isLast: boolean): boolean {
    if (this.#isAfterTag) this.#held = this.#held.trimStart();
    if (!this.#held) return false;
    this.#isAfterTag = false;
    if (this.#part === 'start') return this.#readStart(isLast);

    const part = this.#part === 'reasoning_content' ? this.#part : 'content';
    const markers = [...(part === 'content' ? [] : [THINK_END]), ...(this.#trigger?.isTag ? [this.#trigger.text] : [])];
    const { index, marker } = findMarker(this.#held, markers, isLast);
    // White space before a marker is markup too.
    const certain = markers.length > 0 && (marker || !isLast) ? this.#held.slice(0, index).trimEnd() : this.#held;
    if (certain) delta[part] = (delta[part] ?? '') + certain;
    this.#held = this.#held.slice(marker ? index : certain.length);
    if (marker) this.#enter(marker);
    return marker !== undefined;
  }

  #readStart(isLast: boolean): boolean {
    const text = this.#held.trimStart();
    const markers = [...(this.#mayReason ? [THINK_START] : []), ...(this.#trigger ? [this.#trigger.text] : [])];
    const marker = markers.find((each) => text.startsWith(each));
    if (!marker && !isLast && markers.some((each) => each.startsWith(text))) return false;
    this.#part = 'content';
    if (!marker) return true;
    this.#held = text;
    this.#enter(marker);
    return true;
  }

  /** Acts on the marker that the held text begins with. */
  #enter(marker: string): void {
    this.#part = marker === THINK_START ? 'reasoning_content' : marker === THINK_END ? 'start' : 'calls';
    if (this.#part === 'calls') return;
    this.#held = this.#held.slice(marker.length);
    this.#mayReason = false;
    this.#isAfterTag = true;
  }
}

/** The first marker in `text`. With none, `index` is where one may be beginning at the end, or else the text's length. */
function findMarker(text: string, markers: string[], isLast: boolean): { index: number; marker?: string } {
  for (let index = 0; index < text.length; index++) {
    const marker = markers.find((each) => text.startsWith(each, index));
    if (marker) return { index, marker };
    if (!isLast && markers.some((each) => text.length - index < each.length && each.startsWith(text.slice(index))))
      return { index };
  }
  return { index: text.length };
}

/** The whole calls that `text` begins with. */
function parseToolCalls(text: string, { syntax, names }: NonNullable<AnswerForm['tools']>): ToolCall[] {
  const pattern = (piece: string) => escapeRegExp(piece).replaceAll(SAMPLE_ID, ID_PATTERN).replaceAll(/\s+/g, '\\s*');
  const calls: ToolCall[] = [];
  let rest = text;
  for (let lead: string | undefined = syntax.open; lead !== undefined; lead = syntax.separator) {
    const head = new RegExp(
      `^${pattern(lead)}(${names.map(escapeRegExp).join('|')})${pattern(syntax.between)}\\s*(?=\\{)`,
    );
    const [read = '', name] = head.exec(rest) ?? [];
    const json = name && leadingObject(rest.slice(read.length));
    if (!name || !json) break;
    calls.push({ id: newCallId(), type: 'function', function: { name, arguments: json } });
    rest = rest.slice(read.length + json.length);
  }
  return calls;
}

/** The JSON object that `text` begins with, if it is whole and valid. */
function leadingObject(text: string): string | undefined {
  let depth = 0;
  for (const { 0: token, index } of text.matchAll(/"[^"\\]*(?:\\.[^"\\]*)*"?|[{}]/g)) {
    depth += token === '{' ? 1 : token === '}' ? -1 : 0;
    if (depth > 0) continue;
    return isJson(text.slice(0, index + 1)) ? text.slice(0, index + 1) : undefined;
  }
  return undefined;
}

export function isJson(text: string): boolean {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** An id that matches `ID_PATTERN`. */
function newCallId(): string {
  return randomBytes(8).readBigUInt64BE().toString(36).padStart(9, '0').slice(-9);
}
