/** The chat templates of real models, as llama.cpp collects them, against transformers' rendering. */

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { installedParts } from '../../dist/ts/backends/llama/release.js';
import { AnswerParser } from '../../dist/ts/service/chat/answer-parser.js';
import { ChatFormat } from '../../dist/ts/service/chat/chat-format.js';
import { GENERIC_SYNTAX } from '../../dist/ts/service/chat/generic-tools.js';
import { SpecialTokens } from '../../dist/ts/service/chat/special-tokens.js';
import { findTrigger } from '../../dist/ts/service/chat/tool-syntax.js';
import { user, WEATHER } from '../support/chat.js';
import { python } from '../support/python.js';

const FOLDER = join(installedParts().source, 'models/templates');
const VARIABLES = { bos_token: '<|im_start|>', eos_token: '<|im_end|>', pad_token: '<|im_end|>' };

const UNSUPPORTED =
  /^(ByteDance-Seed-OSS|GigaChat3|google-gemma-4-31B-it-interleaved|meetkai-functionary-medium-v3.1|muse-spark|tencent-Hy3)/;

const ANSWER = '<think>\nIt is less.\n</think>\n\nYes.';
const PLAIN = [...user('Is 1 < 2? [é]'), { role: 'assistant', content: ANSWER }, ...user('Why?')];
const ARGUMENTS = { city: 'Rome', days: 2 };
const CALL = { id: 'abcdefghi', type: 'function', function: { name: 'get_weather', arguments: ARGUMENTS } };
const CONVERSATIONS = [
  { conversation: PLAIN, add_generation_prompt: true },
  { conversation: user('Hi'), tools: [WEATHER], add_generation_prompt: true },
  { conversation: [...user('Hi'), { role: 'assistant', content: '', tool_calls: [CALL] }], tools: [WEATHER] },
];

test("real templates give transformers' prompts, and their tool calls are read", async ({ annotate }) => {
  const rendered = JSON.parse(
    await python('runtimes/language_models.py', 'templates', FOLDER, JSON.stringify(CONVERSATIONS)),
  );
  const outcomes: Record<string, string[]> = { same: [], different: [], failed: [], ownSyntax: [], unread: [] };
  for (const [name, [plain, withTools, withCall]] of Object.entries<string[]>(rendered)) {
    if (plain === null || withTools === null) continue;
    try {
      const template = readFileSync(join(FOLDER, name), 'utf8');
      const format = new ChatFormat({ template, variables: VARIABLES, specialTokens: [] }, new SpecialTokens([], true));
      const render = (messages, tools = []) =>
        format.render({ messages, tools, variables: {} }).replaceAll('\ufdd0', '');
      const { toolSyntax: syntax } = format;
      const hasOwn = syntax !== GENERIC_SYNTAX;
      const prompted = render(user('Hi'), [WEATHER]);
      outcomes[render(PLAIN) === plain && (!hasOwn || prompted === withTools) ? 'same' : 'different'].push(name);
      if (!hasOwn || syntax.takesJsonText) continue;
      const parser = new AnswerParser({ reasoning: 'none', tools: { syntax, names: ['get_weather'] } });
      const [call] =
        parser.push(withCall.slice(withCall.indexOf(findTrigger(syntax).text, withCall.lastIndexOf('Hi'))), true)
          .tool_calls ?? [];
      outcomes[
        call && JSON.stringify(JSON.parse(call.function.arguments)) === JSON.stringify(ARGUMENTS)
          ? 'ownSyntax'
          : 'unread'
      ].push(name);
    } catch (error) {
      outcomes.failed.push(`${name}: ${error.message}`);
    }
  }
  await annotate(JSON.stringify(Object.entries(outcomes).map(([outcome, names]) => [outcome, names.length])));
  expect(outcomes).toMatchObject({ different: [], unread: [] });
  // These use Python's finer points, which @huggingface/jinja lacks. They fail, and give no wrong prompt.
  expect(outcomes.failed.filter((name) => !UNSUPPORTED.test(name))).toEqual([]);
  expect(outcomes.same.length).toBeGreaterThan(55);
  expect(outcomes.ownSyntax.length).toBeGreaterThan(15);
});
