/** The example page, in headless Chromium. NEREID_SCREENSHOT names a file for its picture. */

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { unusedPorts } from '../../benches/ports.js';
import { openPage } from '../support/browser.js';
import { launch, NEREID, ROOT, startCommand, succeed } from '../support/process.js';

const EXAMPLE = join(ROOT, 'examples/browser');

/** Runs the README's esbuild command on a free port, and gives its origin. */
async function servePage(): Promise<string> {
  const [port] = await unusedPorts(1);
  const [, args] = /^npx esbuild (.*)$/m.exec(readFileSync(join(EXAMPLE, 'README.md'), 'utf8'));
  const esbuild = join(ROOT, `node_modules/@esbuild/${process.platform}-${process.arch}/bin/esbuild`);
  // Without a terminal, esbuild would stop at once.
  await launch([esbuild, ...args.replace('8080', String(port)).split(' '), '--watch=forever']).printed(/http:\/\//);
  return `http://127.0.0.1:${port}`;
}

async function openExample(isAllowed: boolean) {
  const origin = await servePage();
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
