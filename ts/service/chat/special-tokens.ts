/** Keeps callers' texts from being read as a model's special tokens, such as the one that ends a turn. */

import { BadParameter } from '../../base/errors.js';
import { isRecord } from '../../base/rules.js';
import type { ChatSettings } from '../../models/plan/chat.js';

/** Inside a special token's text, this noncharacter makes it ordinary text. The llama backend then drops it. */
const TOKEN_BREAK = '\ufdd0';

/** About four million tokens, which is above any model's context. */
const MAX_CHARACTERS = 16 << 20;

/** Each break costs time on the event loop. A million tokens of HTML have fewer. */
const MAX_BREAKS = 1 << 19;

export class SpecialTokens {
  readonly #ids: Map<string, number>;
  /** Captures one special token. */
  readonly #token: RegExp;
  /** Matches each character that a break goes after. */
  readonly #start: RegExp;

  /**
   * A model that `dropsBreaks` gets one after every `<` and `[`, at no cost. That also covers a token which the list
   * lacks, or which a template puts together from two texts.
   */
  constructor(tokens: ChatSettings['specialTokens'], dropsBreaks: boolean) {
    this.#ids = new Map(tokens.filter(([text]) => text.length > 1));
    const longestFirst = [...this.#ids.keys()].sort((a, b) => b.length - a.length);
    const anyOf = (texts: string[]) => texts.map(escapeRegExp).join('|') || '(?!)';
    const starts = dropsBreaks ? ['<', '[', ...longestFirst.filter((text) => !/^[<[]/.test(text))] : longestFirst;
    this.#token = new RegExp(`(${anyOf(longestFirst)})`);
    this.#start = new RegExp(`(?=${anyOf(starts)}).`, 'gsu');
  }

  /** Copies a JSON value, with breaks in all its strings and keys. `member` names it in errors. */
  keepAsText<T>(value: T, member: string): T {
    let characters = 0;
    let breaks = 0;
    const tooLong = (limit: string) => new BadParameter(member, `'${member}' has over ${limit}; shorten it`);
    const copy = (part: unknown): unknown => {
      if (Array.isArray(part)) return part.map(copy);
      if (isRecord(part)) return Object.fromEntries(Object.entries(part).map(([key, item]) => [copy(key), copy(item)]));
      if (typeof part !== 'string') return part;
      characters += part.length;
      if (characters > MAX_CHARACTERS) throw tooLong(`${MAX_CHARACTERS} characters`);
      for (const _ of part.matchAll(this.#start))
        if (++breaks > MAX_BREAKS) throw tooLong(`${MAX_BREAKS} tags or brackets`);
      return part.replace(this.#start, `$&${TOKEN_BREAK}`);
    };
    return copy(value) as T;
  }

  /** Splits a text into the ids of its special tokens, and the texts between them. */
  split(text: string): (string | number)[] {
    return text.split(this.#token).flatMap<string | number>((part) => this.#ids.get(part) ?? (part || []));
  }
}

/** Takes the breaks out of the tags of reasoning, which templates look for in earlier answers. */
export function restoreReasoningTags(answer: string): string {
  return answer.replaceAll(/<\ufdd0(?=\/?think>)/g, '<');
}

/** Restores the breaks that a template has written as JSON's escapes. */
export function unescapeBreaks(prompt: string): string {
  return prompt.replaceAll(/(?<=[<[])\\ufdd0/g, TOKEN_BREAK);
}

export function escapeRegExp(text: string): string {
  return text.replaceAll(/[\\^$.*+?()[\]{}|/]/g, '\\$&');
}
