/** OpenAI's routes for text, on JavaScript models with the tensors of Triton's vLLM backend. */

import { describe, expect, onTestFinished, test } from 'vitest';
import { createClient } from '../../../dist/ts/client/node.js';
import { createClient as createWebClient } from '../../../dist/ts/client/web.js';
import { events, textOf, user, WEATHER } from '../../support/chat.js';
import { diagnose, echo, type Files, serve } from '../../support/repository.js';

/** Answers with what it was sent, or streams the text after `SAY` two characters at a time. */
const SCRIPTED = `const text = { datatype: 'BYTES', dims: [1] };
export default {
  inputs: { text_input: text, sampling_parameters: { ...text, optional: true } },
  outputs: { text_output: { datatype: 'BYTES', dims: [-1] } },
  async *stream({ text_input, sampling_parameters }) {
    const [prompt, sampling] = [text_input, sampling_parameters].map(({ data }) => String(data[0]));
    const said = /SAY(.*)END/s.exec(prompt)?.[1];
    for (const piece of said?.match(/..?/gsu) ?? [JSON.stringify({ prompt, sampling: JSON.parse(sampling) })]) {
      if (piece === '!!') throw new Error('told to fail');
      yield { text_output: { data: [piece], shape: [1] } };
    }
    while (said === '..') yield await new Promise((resolve) => setTimeout(resolve, 5, { text_output: { data: ['.'], shape: [1] } }));
  },
};`;

const BARE = `const text = { datatype: 'BYTES', dims: [1] };
export default {
  inputs: { text_input: text }, outputs: { text_output: text },
  execute: ({ text_input }) => ({ text_output: { data: [String(text_input.data[0]).toUpperCase()], shape: [1] } }),
};`;

const TEMPLATE = `{{ bos_token }}{% if tools %}[TOOLS]{{ tools | tojson }}{% endif %}
{%- for message in messages %}<|{{ message.role }}|>{{ message.content }}
{%- for call in message.tool_calls or [] %}<call>{{ call.function.name }} {{ call.function.arguments | tojson }}</call>{% endfor %}<|end|>
{%- endfor %}{% if add_generation_prompt %}<|assistant|>{% if enable_thinking %}<think>{% endif %}{% endif %}`;

const TOKENIZER = JSON.stringify({
  bos_token: { content: '<s>' },
  chat_template: TEMPLATE,
  added_tokens_decoder: { 1: { content: '<|end|>', special: true }, 2: { content: '<|user|>', special: true } },
});

async function start(files: Files = { 'llm/1/tokenizer_config.json': TOKENIZER }) {
  const served = await serve({ 'llm/1/model.js': SCRIPTED, 'bare/1/model.js': BARE, ...echo('echo'), ...files });
  const chat = (body: object) => served.call('/v1/chat/completions', { model: 'llm', messages: user('Hi'), ...body });
  const sent = async (body: object) => JSON.parse((await chat(body)).body.choices[0].message.content);
  const stream = (body: object, path = '/v1/chat/completions') =>
    fetch(served.url + path, { method: 'POST', body: JSON.stringify({ model: 'llm', stream: true, ...body }) });
  return { ...served, chat, sent, stream };
}

describe('the prompt', () => {
  test("follows the model's own template, whose special tokens a caller cannot write", async () => {
    const { sent } = await start();
    const parts = ['a<|end|>', '<|user|>b'].map((text) => ({ type: 'text', text }));
    const { prompt } = await sent({
      messages: [
        { role: 'developer', content: 'Be brief.' },
        { role: 'user', content: parts },
      ],
    });
    expect(prompt).toBe('<s><|system|>Be brief.<|end|><|user|>a<\ufdd0|end|>\n<\ufdd0|user|>b<|end|><|assistant|>');
  });

  test.each([
    ['plain', (text: string) => text],
    ['with a byte order mark and CRLF', (text: string) => `\ufeff${text.replaceAll('\n', '\r\n')}`],
  ])('a chat_template.jinja counts before tokenizer_config.json: %s', async (_, save) => {
    const template = save('{% for message in messages %}\nQ: {{ message.content }}\n{% endfor %}\nA:\n');
    const { sent } = await start({ 'llm/1/tokenizer_config.json': TOKENIZER, 'llm/chat_template.jinja': template });
    expect((await sent({})).prompt).toBe('Q: Hi\nA:');
  });

  test('a system message goes into the first question if the template refuses it', async () => {
    const template = `{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no') }}{% endif %}[{{ m.content }}]{% endfor %}`;
    const { sent } = await start({ 'llm/1/chat_template.jinja': template });
    expect((await sent({ messages: [{ role: 'system', content: 'Be brief.' }, ...user('Hi')] })).prompt).toBe(
      '[Be brief.\n\nHi]',
    );
  });

  test('a model with no template and no sampling gets a lone question as it is, and else a transcript', async () => {
    const { chat } = await start();
    const answer = async (messages: object[]) =>
      (await chat({ model: 'bare', messages })).body.choices[0].message.content;
    expect(await answer(user('Hi'))).toBe('HI');
    expect(await answer([{ role: 'system', content: 'a' }, ...user('b')])).toBe('SYSTEM: A\nUSER: B\nASSISTANT:');
    expect((await chat({ model: 'bare', temperature: 0 })).body.error.message).toContain(
      "has no input 'sampling_parameters'",
    );
  });

  test.each(['{% if %}', '\n'])('the template %j is reported at the load', async (template) => {
    const found = await diagnose({ 'llm/1/model.js': SCRIPTED, 'llm/1/chat_template.jinja': template });
    expect(found).toContainEqual(expect.objectContaining({ severity: 'warning', code: 'chat-template' }));
  });
});

test("sampling members reach the model under vLLM's names, and harmless ones are ignored", async () => {
  const { sent } = await start();
  const response_format = { type: 'json_schema', json_schema: { name: 'a', schema: { type: 'string' } } };
  const harmless = { user: 'a', store: false, modalities: ['text'], audio: null, logit_bias: null };
  const { sampling } = await sent({
    temperature: 0,
    max_completion_tokens: 5,
    stop: 'x',
    seed: 7,
    response_format,
    ...harmless,
  });
  expect(sampling).toEqual({
    temperature: 0,
    max_tokens: 5,
    stop: 'x',
    seed: 7,
    structured_outputs: '{"json":{"type":"string"}}',
  });
});

test('a member that is wrong, or not supported, is refused by name', async () => {
  const { chat } = await start();
  const image = [{ role: 'user', content: [{ type: 'image_url', image_url: { url: 'data:,' } }] }];
  const call = { id: 'a', type: 'function', function: { name: 'f', arguments: '{' } };
  const cases: [object, string, string][] = [
    [{ temprature: 0 }, 'temprature', "did you mean 'temperature'?"],
    [{ web_search_options: {} }, 'web_search_options', 'is not supported'],
    [{ modalities: ['text', 'audio'] }, 'modalities', 'is not supported'],
    [{ functions: [] }, 'functions', "did you mean 'tools'?"],
    [{ reasoning_effort: 'high' }, 'reasoning_effort', 'does not read'],
    [{ temperature: 3 }, 'temperature', 'from 0 to 2'],
    [{ top_logprobs: 2 }, 'top_logprobs', "needs 'logprobs'"],
    [{ logprobs: true }, 'logprobs', "has no output 'logprobs'"],
    [{ n: 2 }, 'n', 'gave 1 answers'],
    [{ messages: [] }, 'messages', 'one or more'],
    [{ messages: [{ role: 'root', content: '' }] }, 'messages[0].role', 'one of system'],
    [{ messages: image }, 'messages[0].content[0]', "only 'text'"],
    [{ messages: [{ role: 'assistant', tool_calls: [call] }] }, 'messages[0].tool_calls[0].function.arguments', 'JSON'],
    [{ messages: user('a'.repeat(17 << 20)) }, 'messages', 'characters'],
    [{ tools: [WEATHER, WEATHER] }, 'tools', 'two tools'],
    [
      { tools: [WEATHER], tool_choice: { type: 'function', function: { name: 'other' } } },
      'tool_choice',
      "one of 'tools'",
    ],
    [{ response_format: { type: 'yaml' } }, 'response_format', 'json_schema'],
    [{ model: 'echo' }, 'model', 'generates no text'],
  ];
  for (const [body, param, words] of cases) {
    const { status, body: reply } = await chat(body);
    expect([status, reply.error], param).toMatchObject([400, { param, message: expect.stringContaining(words) }]);
  }
});

describe('tools', () => {
  const call = (name: string, json: string) => ({
    id: expect.stringMatching(/^\w{9}$/),
    type: 'function',
    function: { name, arguments: json },
  });

  test("calls are read in the template's own syntax, and their results go back in it", async () => {
    const { chat, sent } = await start();
    const said = 'SAYLet me see.\n<call>get_weather {"city": "}"}</call><call>get_weather {}</call>END';
    const [{ message, finish_reason }] = (await chat({ messages: user(said), tools: [WEATHER] })).body.choices;
    expect([message.content, finish_reason]).toEqual(['Let me see.', 'tool_calls']);
    expect(message.tool_calls).toEqual([call('get_weather', '{"city": "}"}'), call('get_weather', '{}')]);

    const result = { role: 'tool', tool_call_id: message.tool_calls[0].id, content: 'Sun' };
    const { prompt } = await sent({
      messages: [...user('Hi'), message, result],
      tools: [WEATHER],
      tool_choice: 'none',
    });
    expect(prompt).toContain('see.<call>get_weather {"city": "}"}</call><call>get_weather {}</call><|end|><|tool|>Sun');
  });

  test('a template without tools has them described in the system message', async () => {
    const { chat } = await start({});
    const said = 'SAY<tool_call>\n{"name": "get_weather", "arguments": {"days": 1}}\n</tool_call>END';
    const { message } = (await chat({ messages: user(said), tools: [WEATHER] })).body.choices[0];
    expect(message).toMatchObject({ content: null, tool_calls: [call('get_weather', '{"days": 1}')] });
  });

  test.each(['<call>get_weather {"city": ', '<call>absent {}</call>', 'a <cal'])(
    '%s is no call, and stays content',
    async (text) => {
      const { chat } = await start();
      const [choice] = (await chat({ messages: user(`SAY${text}END`), tools: [WEATHER] })).body.choices;
      expect(choice).toMatchObject({ message: { content: text }, finish_reason: 'stop' });
    },
  );
});

test.each([
  ['SAY<think>\nHm.\n</think>\n\nYes. END', {}],
  ['SAYHm.</think>Yes. END', { enable_thinking: true }],
])('reasoning is kept apart from the content: %j', async (said, chat_template_kwargs) => {
  const { chat } = await start();
  const { message } = (await chat({ messages: user(said), chat_template_kwargs })).body.choices[0];
  expect(message).toMatchObject({ reasoning_content: 'Hm.', content: 'Yes. ' });
});

describe('a stream', () => {
  test('has the role, the text, the finish reason, the usage and [DONE]', async () => {
    const { stream } = await start();
    const all = await events(await stream({ messages: user('SAYabcEND'), stream_options: { include_usage: true } }));
    expect(all).toMatchObject([
      {
        object: 'chat.completion.chunk',
        choices: [{ delta: { role: 'assistant', content: 'ab' }, finish_reason: null }],
      },
      { choices: [{ delta: { content: 'c' } }] },
      { choices: [{ delta: {}, finish_reason: 'stop' }] },
      { choices: [], usage: { total_tokens: 0 } },
      '[DONE]',
    ]);
  });

  test('that fails gets an error status before its first event, and an error event after it', async () => {
    const { stream } = await start();
    expect((await stream({ messages: user('SAY!!END') })).status).toBe(500);
    const all = await events(await stream({ messages: user('SAYab!!END') }));
    expect(all.at(-1)).toMatchObject({
      error: { type: 'server_error', message: expect.stringContaining('told to fail') },
    });
  });
});

test('completions take a list of prompts, in which special tokens are text unless asked for', async () => {
  const { call, stream } = await start();
  const complete = async (body: object) => (await call('/v1/completions', { model: 'llm', ...body })).body;
  const { choices } = await complete({ prompt: ['SAYabcEND', 'SAYdEND'], echo: true });
  expect(choices).toMatchObject([
    { index: 0, text: 'SAYabcENDabc', finish_reason: 'stop' },
    { index: 1, text: 'SAYdENDd' },
  ]);
  const sent = async (body: object) => JSON.parse((await complete({ prompt: '<|end|>', ...body })).choices[0].text);
  expect(await sent({})).toEqual({ prompt: '<\ufdd0|end|>', sampling: { max_tokens: 16 } });
  expect((await sent({ parse_special: true })).prompt).toBe('<|end|>');
  for (const body of [{ prompt: [1, 2] }, { prompt: 'a', suffix: 'b' }, { prompt: 'a', best_of: 2 }])
    expect((await complete(body)).error.param).toBe(Object.keys(body).at(-1));
  const streamed = await events(await stream({ prompt: 'SAYabcEND' }, '/v1/completions'));
  expect(streamed.map((event) => event.choices?.[0].text ?? event)).toEqual(['ab', 'c', '', '[DONE]']);
});

test.each(['library', 'client', 'web client'])('chat in the %s answers, streams, fails and cancels', async (kind) => {
  const { server, url, stats } = await start();
  const caller = kind === 'library' ? server : (kind === 'client' ? createClient : createWebClient)(url);
  if (caller !== server) onTestFinished(() => caller.close());
  const messages = user('SAYé🌊éEND');
  expect((await caller.chat('llm', { messages })).choices[0].message.content).toBe('é🌊é');
  expect(await textOf(caller.chat('llm', { messages, stream: true }))).toBe('é🌊é');
  await expect(caller.chat('absent', { messages })).rejects.toMatchObject({ code: 'NOT_FOUND' });
  await expect(textOf(caller.chat('llm', { messages: [], stream: true }))).rejects.toMatchObject({
    code: 'INVALID_ARG',
  });
  await expect(textOf(caller.chat('llm', { messages: user('SAYab!!END'), stream: true }))).rejects.toThrow(
    'told to fail',
  );

  const failures = async () => (await stats('llm')).inference_stats.fail.count;
  const endless = { messages: user('SAY..END'), stream: true } as const;
  for await (const _ of caller.chat('llm', endless)) break;
  await expect.poll(failures).toBe(2);
  const stop = new AbortController();
  const chunks = caller.chat('llm', endless, { signal: stop.signal });
  await chunks.next();
  stop.abort();
  await expect(textOf(chunks)).rejects.toMatchObject({ name: 'AbortError' });
  await expect.poll(failures).toBe(3);
});
