/** The clients of OpenAI's chat API, on the real language model. Each streams, calls a tool and gets typed JSON. */

import { execFileSync } from 'node:child_process';
import { createRequire } from 'node:module';
import { expect, test } from 'vitest';
import { smolRepository, user, WEATHER } from '../support/chat.js';
import { python } from '../support/python.js';
import { serve } from '../support/repository.js';

const load = createRequire(`${execFileSync('scripts/install-js-packages.sh', ['sdks'], { encoding: 'utf8' }).trim()}/`);
const { z } = load('zod');

const QUESTION = 'What is the capital of France?';
const TRIP = z.object({ city: z.enum(['Paris', 'Rome']), byTrain: z.boolean() });

const start = async () => (await serve(await smolRepository({ threads: 1 }))).url;

test("OpenAI's Python client, which validates each reply", async () => {
  expect(await python('clients/chat_client.py', await start(), JSON.stringify(WEATHER))).toBe(
    'context_length_exceeded\n',
  );
});

test("OpenAI's Node client", async () => {
  const { completions } = new (load('openai').OpenAI)({ baseURL: `${await start()}/v1`, apiKey: 'none' }).chat;
  const { zodFunction, zodResponseFormat } = load('openai/helpers/zod');
  const ask = { model: 'smol', temperature: 0, messages: user(QUESTION) };
  expect(await completions.stream(ask).finalContent()).toContain('Paris');
  const typed = await completions.parse({ ...ask, response_format: zodResponseFormat(TRIP, 'trip') });
  expect(TRIP.safeParse(typed.choices[0].message.parsed).success).toBe(true);
  const tools = [zodFunction({ name: 'plan', parameters: TRIP })];
  const { tool_calls } = await completions
    .stream({ ...ask, tools, tool_choice: 'required', parallel_tool_calls: false })
    .finalMessage();
  expect(tool_calls.map((call) => TRIP.safeParse(call.function.parsed_arguments).success)).toEqual([true]);
});

test('LangChain', async () => {
  const configuration = { baseURL: `${await start()}/v1` };
  const model = new (load('@langchain/openai').ChatOpenAI)({
    model: 'smol',
    temperature: 0,
    apiKey: 'none',
    configuration,
  });
  const pieces = [];
  for await (const { content } of await model.stream(QUESTION)) pieces.push(content);
  expect(pieces).toContain(' Paris');
  expect(TRIP.safeParse(await model.withStructuredOutput(TRIP).invoke(QUESTION)).success).toBe(true);
  const { tool_calls } = await model
    .bindTools([{ name: 'plan', schema: TRIP }], { tool_choice: 'plan' })
    .invoke(QUESTION);
  expect(tool_calls.map(({ name, args }) => [name, TRIP.safeParse(args).success])).toEqual([['plan', true]]);
});

test('the AI SDK', async () => {
  const { generateText, Output, streamText, tool } = load('ai');
  const model = load('@ai-sdk/openai')
    .createOpenAI({ baseURL: `${await start()}/v1`, apiKey: 'none' })
    .chat('smol');
  const ask = { model, temperature: 0, prompt: QUESTION };
  expect(await streamText(ask).text).toContain('Paris');
  expect(TRIP.safeParse((await generateText({ ...ask, output: Output.object({ schema: TRIP }) })).output).success).toBe(
    true,
  );
  const tools = { plan: tool({ inputSchema: TRIP, execute: async ({ city }) => `To ${city}` }) };
  const results = await streamText({ ...ask, tools, toolChoice: { type: 'tool', toolName: 'plan' } }).toolResults;
  expect(results.map(({ output }) => output)).toEqual([expect.stringMatching(/^To (Paris|Rome)$/)]);
});
