/** The console in Chromium, with the example models. test/hub-models/console.test.ts has the forms of pulled models. */

import { cpSync } from 'node:fs';
import { join } from 'node:path';
import type { Page } from 'playwright-core';
import { expect, test } from 'vitest';
import { button, card, checkScreen, openConsole, snippetsOf } from '../support/browser.js';
import { smolRepository } from '../support/chat.js';
import { listenWith } from '../support/peers.js';
import { ROOT } from '../support/process.js';
import {
  echo,
  ensemble,
  type Files,
  folder,
  memoryLog,
  parameter,
  REPEAT,
  rowJson,
  serve,
} from '../support/repository.js';
import { expectSnippetsToPrint } from '../support/snippets.js';

const EXPLICIT = { modelControlMode: 'explicit', models: ['*'], exitOnError: false, strictReadiness: false } as const;
const KEYS = { inference: ['for-running-models'], control: ['for-changing-things'] };
const SETOSA = [5.1, 3.5, 1.4, 0.2];
const FLOWER = { inputs: [{ name: 'measurements', datatype: 'FP32', shape: [1, 4], data: SETOSA }] };
const BROKEN = { 'broken/1/': '', 'broken/config.pbtxt': 'backend: "identity"\nmax_batch_sise: 4\n' };

/** The example models, with a second version of iris, and more. */
function repository(files: Files = {}): string {
  const root = folder();
  cpSync(join(ROOT, 'model_repository'), root, { recursive: true });
  cpSync(join(root, 'iris/1'), join(root, 'iris/2'), { recursive: true });
  const config = 'max_batch_size: 64 output { name: "probabilities" label_filename: "labels.txt" }\n';
  cpSync(folder({ 'iris/config.pbtxt': config + parameter('nereid.traffic', '1=75, 2=25'), ...files }), root, {
    recursive: true,
  });
  return root;
}

/** The iris model between two steps, of which `slow` takes 80 ms. */
function pipeline(slow: 'prepare' | 'finish'): Files {
  const step = (name: string) => echo(name, { config: 'max_batch_size: 1', delayMs: name === slow ? 80 : 0 });
  const steps = [
    ['prepare', { x: 'x' }, { y: 'prepared' }],
    ['iris', { measurements: 'prepared' }, { probabilities: 'scores' }],
    ['finish', { x: 'scores' }, { y: 'y' }],
  ];
  return { ...step('prepare'), ...step('finish'), ...ensemble('flowers', ['x'], ['y'], steps, 'max_batch_size: 1') };
}

/** A row of a table as its cells' texts, by their columns' titles. */
async function rowOf(page: Page, table: string, name: RegExp) {
  const titles = await card(page, table).locator('thead th').allTextContents();
  const cells = await card(page, table).getByRole('row', { name }).locator('th, td').allTextContents();
  return Object.fromEntries(cells.map((text, at) => [titles[at], text]));
}

const statOf = (page: Page, label: string) =>
  page
    .locator('.stat', { has: page.getByText(label, { exact: true }) })
    .locator('dd')
    .allTextContents();

async function enterKey(page: Page, key: string) {
  const field = page.getByRole('textbox', { name: 'API key' });
  if (!(await page.getByText('This server needs a key').isVisible()))
    await page.getByRole('button', { name: /^Key/ }).click();
  await field.fill(key);
  await field.press('Enter');
}

test("the overview and a model's page agree with the requests that were sent", async () => {
  const { url, post, call } = await serve(repository(BROKEN), EXPLICIT);
  const page = await openConsole(url);
  await page.getByRole('link', { name: 'iris' }).waitFor();
  const answered = { 1: 0, 2: 0 };
  for (let sent = 0; sent < 40; sent++) answered[(await call('/v2/models/iris/infer', FLOWER)).body.model_version]++;
  for (let sent = 0; sent < 3; sent++) await post('iris/versions/2', { inputs: [] });

  await expect
    .poll(() => rowOf(page, 'Models', /^iris/))
    .toMatchObject({
      Model: expect.stringContaining('v1 75% · v2 25%'),
      State: 'ready',
      Errors: '3',
      p99: expect.stringMatching(/^[\d.]+ [mµ]s$/),
      Waiting: '0',
      Batch: '1',
    });
  expect(Number((await rowOf(page, 'Models', /^iris/))['Req/s'])).toBeGreaterThan(0);
  expect(await rowOf(page, 'Models', /^digits/)).toMatchObject({ 'Req/s': '0', Errors: '0', p50: '–' });
  expect(await statOf(page, 'Models ready')).toEqual(['3 of 4', '1 failed to load']);
  expect(await card(page, 'Machine').textContent()).toMatch(/This server[\d.]+ [MG]iB of/);
  await checkScreen(page, 'overview');

  await page.getByRole('link', { name: 'iris' }).click();
  await expect.poll(() => statOf(page, 'Requests a second')).toEqual([expect.any(String), '43 in all']);
  expect(await rowOf(page, 'Versions', /^1/)).toMatchObject({ 'Requests in all': String(answered[1]) });
  expect(await rowOf(page, 'Versions', /^2/)).toMatchObject({ 'Requests in all': String(answered[2] + 3) });
  // The page was not open during the requests, so its chart has them from the server.
  await card(page, 'Batch size').getByRole('img', { name: 'Rows peaks at 1' }).waitFor();
  await checkScreen(page, 'model');

  await page.getByRole('link', { name: 'Tensors and config' }).click();
  await expect.poll(() => rowOf(page, 'Inputs', /measurements/)).toMatchObject({ Type: 'FP32', Shape: '[-1, 4]' });
  expect(await card(page, 'Config').textContent()).toContain('max_batch_size: 64');
  await checkScreen(page, 'config');
});

test.each(['prepare', 'finish'] as const)(
  'with a slow step planted in a pipeline, the console names it: %s',
  async (slow) => {
    const { url, call } = await serve(repository(pipeline(slow)));
    await Promise.all(
      [1, 2, 3, 4].map((id) => call('/v2/models/flowers/infer', rowJson(...SETOSA), { 'X-Request-Id': `order-${id}` })),
    );
    const page = await openConsole(url, 'models/flowers');
    expect(await page.locator('.advice').textContent()).toMatch(
      new RegExp(`^The bottleneck is the step '${slow}'.*nereid bench ${slow}`),
    );
    expect(await page.locator('.step-name').allTextContents()).toEqual(['prepare', 'iris', 'finish']);
    expect(await page.locator('.step.slowest .step-name').textContent()).toBe(slow);
    if (slow === 'finish') await checkScreen(page, 'pipeline');
  },
);

test('a slow or failed request is found by its id, with its timeline, and the log is switched on', async () => {
  const { logger, log } = memoryLog();
  const { url, call } = await serve(repository(pipeline('finish')), { logger });
  await call('/v2/models/flowers/infer', rowJson(...SETOSA), { 'X-Request-Id': 'order-17' });
  await call('/v2/models/flowers/infer', rowJson(1, 2), { 'X-Request-Id': 'order-18' });
  const page = await openConsole(url, 'requests');
  await page.getByRole('button', { name: /order-17/ }).click();
  expect(await page.locator('.timeline a').allTextContents()).toEqual(['flowers', 'prepare', 'iris', 'finish']);
  expect(
    Number((await page.locator('.timeline li').last().textContent()).match(/compute ([\d.]+) ms/)[1]),
  ).toBeGreaterThanOrEqual(80);
  await page.getByRole('switch', { name: 'Log one line' }).click();
  await expect.poll(log).toMatch(/^request id=/m);
  await page.getByRole('switch', { name: 'Log one line', checked: true }).waitFor();
  await checkScreen(page, 'requests');

  await page.getByRole('searchbox').fill('ORDER-18');
  await expect.poll(() => page.locator('.requests > li').count()).toBe(1);
  await page.getByRole('button', { name: /INVALID_ARG/ }).click();
  expect(await page.locator('.request-details .failure').textContent()).toContain("'measurements'");
});

test('a failed model shows the line and the fix, and loads once it is mended', async () => {
  const root = repository(BROKEN);
  const { url, server } = await serve(root, EXPLICIT);
  const page = await openConsole(url, 'models/broken');
  expect(await card(page, 'Why it did not load').textContent()).toMatch(
    /config\.pbtxt:2:1.*2 │ max_batch_sise: 4.*Fix: .*max_batch_size/s,
  );
  await checkScreen(page, 'failed');
  cpSync(folder(echo('broken')), root, { recursive: true });
  await button(page, 'Load').click();
  await button(page, 'Unload').click();
  await checkScreen(page, 'unload');
  await button(page, 'Unload it').click();
  await page.getByText('This model is not loaded.').waitFor();
  expect(server.models.find(({ name }) => name === 'broken').state).toBe('UNAVAILABLE');
});

test('with keys, each key opens what it opens in the API', async () => {
  const { url, server } = await serve(repository(), { ...EXPLICIT, apiKeys: KEYS });
  const page = await openConsole(url, 'models/iris');
  await page.getByText('This server needs a key').waitFor();
  await enterKey(page, 'a-wrong-key-altogether');
  await page.getByText('The server does not know that key.').waitFor();
  await checkScreen(page, 'key');

  await enterKey(page, KEYS.inference[0]);
  await page.getByText('You cannot change the shares from here: this call needs a control key').waitFor();
  expect(await button(page, 'Unload').count()).toBe(0);
  await page.getByRole('link', { name: 'Try it' }).click();
  await button(page, 'Run').click();
  await card(page, 'The reply').waitFor();
  expect(JSON.stringify(await snippetsOf(page))).not.toContain(KEYS.inference[0]);
  await expectSnippetsToPrint(page, /\d\.\d+/, { env: { NEREID_API_KEY: KEYS.inference[0] } });
  await page.getByRole('banner').getByRole('link', { name: 'Requests' }).click();
  await page.getByText('You cannot switch these').waitFor();

  await enterKey(page, KEYS.control[0]);
  await page.getByRole('switch', { name: 'Log one line' }).waitFor();
  await page.goto(`${url}/console/#/models/iris/try`);
  await page.getByText('You cannot run this model').waitFor();
  await page.getByRole('link', { name: 'Activity' }).click();
  await page.getByLabel('Share of version 2').fill('100');
  await button(page, 'Apply the shares').click();
  const versionsOfFour = () =>
    Promise.all(
      [1, 2, 3, 4].map(() => server.infer('iris', { inputs: { measurements: { data: SETOSA, shape: [1, 4] } } })),
    );
  await expect
    .poll(async () => (await versionsOfFour()).map(({ modelVersion }) => modelVersion))
    .toEqual(Array(4).fill('2'));
});

test('in lazy mode, an inference key loads a model to try it', async () => {
  const { url } = await serve(repository(), { modelControlMode: 'lazy', apiKeys: KEYS });
  const page = await openConsole(url, 'models/digits/try');
  await page.getByText('This server needs a key').waitFor();
  await enterKey(page, KEYS.inference[0]);
  await button(page, 'Load').click();
  await button(page, 'Run').click();
  expect(JSON.parse(await card(page, 'The reply').textContent()).model_name).toBe('digits');
});

test('tensors are edited and run by keyboard alone', async () => {
  const { url, call } = await serve(repository());
  const page = await openConsole(url);
  const tabTo = async (target) => {
    await target.waitFor();
    for (let presses = 0; !(await target.evaluate((element) => element === document.activeElement)); presses++) {
      expect(presses).toBeLessThan(40);
      await page.keyboard.press('Tab');
    }
  };
  for (const name of ['iris', 'Try it']) {
    await tabTo(page.getByRole('link', { name }));
    await page.keyboard.press('Enter');
  }
  const runWith = async (values: string) => {
    await tabTo(page.getByLabel('Values'));
    await page.keyboard.press('Control+A');
    await page.keyboard.type(values);
    await tabTo(button(page, 'Run'));
    await page.keyboard.press('Enter');
  };
  await runWith('1, 2');
  expect(await page.getByRole('alert').textContent()).toContain("'measurements' has 2 values, and its shape needs 4");
  await page.keyboard.press('Shift+Tab');
  await runWith(SETOSA.join(', '));
  const { outputs } = (await call('/v2/models/iris/infer', FLOWER)).body;
  expect(JSON.parse(await card(page, 'The reply').textContent()).outputs).toEqual(outputs);
  expect(await page.getByText('You cannot').count()).toBe(0);
  await checkScreen(page, 'tensors');
  await expectSnippetsToPrint(page, /0\.9\d+|9\.\d+e-01/);
});

test.each([
  ['a large tensor', echo('m', { type: 'INT64', dims: '3, 40' }), { Values: '9007199254740993' }, /9007199254740993/],
  ['a sequence', echo('m', { dims: '1', config: 'max_batch_size: 1 sequence_batching {}' }), { Values: '7.5' }, /7\.5/],
  ['a stream', { 'm/1/': '', 'm/config.pbtxt': REPEAT['repeat/config.pbtxt'] }, { Values: '4242' }, /4242/],
  ['a text', echo('m', { type: 'BYTES', dims: '1' }), { x: `it's "$HOME" \\ fine` }, /\$HOME/],
])('the form and its code send %s', async (_, files, fields, printed) => {
  const page = await openConsole((await serve(files)).url, 'models/m/try');
  for (const [label, text] of Object.entries(fields))
    await page
      .getByRole('textbox', { name: new RegExp(`^${label}`) })
      .first()
      .fill(text);
  await button(page, 'Run').click();
  expect(await card(page, 'The reply').textContent()).toMatch(printed);
  await expectSnippetsToPrint(page, printed);
});

test('a chat streams its answer', async () => {
  const { url, server } = await serve(await smolRepository());
  const page = await openConsole(url, 'models/smol/try');
  const messages = [{ role: 'user', content: 'What is the capital of France?' }];
  await page.getByLabel('Temperature').fill('0');
  await page.getByLabel('Most tokens').fill('40');
  await page.evaluate(`{
    window.seen = new Set();
    const note = () => seen.add(document.querySelector('.assistant')?.textContent);
    new MutationObserver(note).observe(document.body, { subtree: true, characterData: true, childList: true });
  }`);
  await page.getByLabel('Message').fill(messages[0].content);
  await page.keyboard.press('Enter');
  await page.getByText('X-Request-Id').waitFor();
  const { choices } = await server.chat('smol', { messages, temperature: 0, max_tokens: 40 });
  expect(await page.locator('.assistant').textContent()).toBe(choices[0].message.content);
  // Besides no answer, its placeholder and the whole, there was a part.
  expect(await page.evaluate('seen.size')).toBeGreaterThan(3);
  await checkScreen(page, 'chat');
  await expectSnippetsToPrint(page, /Paris/);

  await button(page, 'Continue a text').click();
  await page.getByLabel('Prompt').fill('The capital of France is');
  await page.getByLabel('Temperature').fill('0');
  await page.getByLabel('Most tokens').fill('4');
  await button(page, 'Run').click();
  await expect.poll(() => page.locator('.prose').textContent()).toContain('Paris');
  await expectSnippetsToPrint(page, /Paris/);
});

test('names, errors and outputs stay text', async () => {
  const markup = '<img src=x onerror="document.title=1">';
  const name = `${markup} 100% #?`;
  const { url, server, call } = await serve({ 'bad/1/': '', 'bad/config.pbtxt': `backend: '${markup}'` }, EXPLICIT);
  const text = { datatype: 'BYTES', dims: [1] };
  await server.register(name, {
    inputs: { [markup]: text },
    outputs: { y: text },
    execute(inputs) {
      if (inputs[markup].data[0] === 'fail') throw new Error(markup);
      return { y: [markup] };
    },
  });
  await call(`/v2/models/${encodeURIComponent(name)}/generate`, { [markup]: 'fail' }, { 'X-Request-Id': markup });
  const page = await openConsole(url);
  const expectOnlyText = async (within: string) => {
    await expect.poll(() => page.locator(within).textContent()).toContain('<img src=x');
    expect(await page.locator('main img').count()).toBe(0);
  };
  await expectOnlyText('.problem');
  await page.getByRole('link', { name }).click();
  await page.getByRole('heading', { name, exact: true }).waitFor();
  await page.getByRole('link', { name: 'Try it' }).click();
  await button(page, 'Run').click();
  await expectOnlyText('[aria-label="The reply"]');
  await page.getByRole('main').getByRole('link', { name: 'Requests' }).click();
  await page.getByRole('button', { name: markup }).click();
  await expectOnlyText('.failure');
  await page.goto(`${url}/console/#/models/bad`);
  await expectOnlyText('.diagnostics');
});

test('it says when the server has gone, and recovers when it is back', async () => {
  const first = await serve(echo('before'));
  const page = await openConsole(first.url);
  await page.getByRole('link', { name: 'before' }).waitFor();
  await first.server.close();
  await page.getByText('The server is not answering.').waitFor();
  expect(await page.getByRole('link', { name: 'before' }).count()).toBe(1);
  await checkScreen(page, 'offline');
  await serve(echo('after'), {}, { httpPort: Number(new URL(first.url).port) });
  await page.getByRole('link', { name: 'after' }).waitFor();
  expect(await page.getByRole('status').textContent()).toBe('');
});

test('1,000 models are paged, filtered and sorted', async () => {
  const names = Array.from({ length: 1000 }, (_, at) => `model-${String(at).padStart(3, '0')}`);
  const { url, post } = await serve(Object.assign({}, ...names.map((name) => echo(name))));
  const page = await openConsole(url);
  const shown = () => card(page, 'Models').getByRole('link').allTextContents();
  await expect.poll(shown).toEqual(names.slice(0, 50));
  await button(page, 'Next').click();
  await expect.poll(shown).toEqual(names.slice(50, 100));
  await post('model-777', {});
  await button(page, 'Errors').click();
  await expect.poll(async () => (await shown())[0]).toBe('model-777');
  await page.getByRole('searchbox').fill('99 ready');
  await expect.poll(shown).toEqual(names.filter((name) => name.includes('99')));
});

test("it works under an app's prefix", async () => {
  const { server } = await serve(repository());
  const app = await listenWith((request, response) => {
    if (!request.url.startsWith('/admin/')) return response.writeHead(404).end();
    return server.controlHandler(Object.assign(request, { url: request.url.slice('/admin'.length) }), response);
  });
  const page = await openConsole(`${app}/admin/console`);
  await page.getByRole('link', { name: 'digits' }).click();
  await page.getByRole('link', { name: 'Try it' }).click();
  await button(page, 'Run').click();
  expect(JSON.parse(await card(page, 'The reply').textContent()).model_name).toBe('digits');
});
