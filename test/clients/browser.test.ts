/** The example page, in headless Chromium. NEREID_SCREENSHOT names a file for its picture. */

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';
import { expect, test } from 'vitest';
import { openPage } from '../support/browser.js';
import { listenWith } from '../support/peers.js';
import { NEREID, ROOT, startCommand, succeed } from '../support/process.js';

const EXAMPLE = join(ROOT, 'examples/browser');

async function openExample(isAllowed: boolean) {
  const entryPoints = [join(EXAMPLE, 'main.ts')];
  const [script] = (await build({ entryPoints, bundle: true, format: 'esm', write: false })).outputFiles;
  const origin = await listenWith(({ url }, response) =>
    url === '/main.js'
      ? response.setHeader('content-type', 'text/javascript').end(script.text)
      : response.setHeader('content-type', 'text/html').end(readFileSync(join(EXAMPLE, 'index.html'))),
  );
  const allowing = isAllowed ? [`--allow-origin=${origin}`] : [];
  const server = await startCommand([...NEREID, '--model-repository=model_repository', ...allowing]);
  const page = await openPage({ viewport: { width: 1000, height: 640 } });
  const sockets = [];
  page.on('websocket', (socket) => sockets.push(socket.url()));
  await page.goto(`${origin}/?server=${server.url.replace('http', 'ws')}`);
  return { ...server, page, sockets };
}

test('the page streams inferences over one WebSocket', async () => {
  const { page, sockets, url, stats } = await openExample(true);
  const score = async () => ((await page.textContent('#status')).match(/\d+/g) ?? [0]).map(Number);
  await expect.poll(async () => (await score())[0], { timeout: 60_000 }).toBeGreaterThan(300);
  if (process.env.NEREID_SCREENSHOT) await page.screenshot({ path: process.env.NEREID_SCREENSHOT });
  const [answers, right] = await score();
  // Chance is a tenth. The model learnt from handwriting, and the page draws with lines.
  expect(right / answers).toBeGreaterThan(0.6);
  expect((await stats('digits')).inference_count).toBeGreaterThanOrEqual(answers);
  expect(sockets).toEqual([`${url.replace('http', 'ws')}/v2/ws`]);
});

test('a page that is not allowed is told of the flag', async () => {
  const { page } = await openExample(false);
  await expect.poll(() => page.textContent('#problem'), { timeout: 60_000 }).toContain('--allow-origin');
});

test("the page's types are those of the model", async () => {
  const written = await succeed([...NEREID, 'types', '--model-repository=model_repository', '--load-model=digits']);
  expect(readFileSync(join(EXAMPLE, 'models.ts'), 'utf8')).toBe(written);
});
