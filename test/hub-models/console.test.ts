/** The console's forms in Chromium, with models that `nereid pull` made. */

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Page } from 'playwright-core';
import { expect, test } from 'vitest';
import { button, card, checkScreen, openConsole } from '../support/browser.js';
import { NEREID, succeed } from '../support/process.js';
import { folder, serve } from '../support/repository.js';
import { expectSnippetsToPrint } from '../support/snippets.js';

async function openForm(id: string) {
  const repository = folder();
  await succeed([...NEREID, 'pull', id, '--name=m', '--compare=never', `--model-repository=${repository}`]);
  const served = await serve(repository);
  return { ...served, page: await openConsole(served.url, 'models/m/try') };
}

/** Each row of the answer, as its label and its score. */
async function scoresOf(page: Page): Promise<[string, number][]> {
  const rows = page.getByRole('list', { name: 'Scores' }).getByRole('listitem');
  await rows.first().waitFor();
  return rows.evaluateAll((items) =>
    items.map(({ children: [label, score] }) => [label.firstChild.textContent, Number(score.textContent)]),
  );
}

/** One of scikit-learn's two sample photographs. */
async function photo(name: string): Promise<Buffer> {
  const where = 'import importlib.util as u; print(u.find_spec("sklearn").submodule_search_locations[0])';
  const sklearn = (await succeed([join(process.env.VIRTUAL_ENV, 'bin/python'), '-c', where])).trim();
  return readFileSync(join(sklearn, 'datasets/images', name));
}

async function answerTo(url: string, body: Buffer) {
  const headers = { 'content-type': 'image/jpeg' };
  return (await fetch(`${url}/v2/models/m/generate`, { method: 'POST', body, headers })).json();
}

test('texts are embedded and compared', async () => {
  const { page } = await openForm('Xenova/all-MiniLM-L6-v2');
  await page.getByLabel('Texts').fill('A dog barks.\nThe puppy is barking.\n\nInterest rates fell.');
  await button(page, 'Run').click();
  const [[, itself], [, alike], [, unlike]] = await scoresOf(page);
  expect([itself, alike > 0.6, unlike < 0.2]).toEqual([1, true, true]);
  await checkScreen(page, 'embed');
  await expectSnippetsToPrint(page, /-0\.0\d+/);
});

test('documents are ranked', async () => {
  const { page } = await openForm('cross-encoder/ms-marco-MiniLM-L6-v2');
  await button(page, 'Run').click();
  expect((await scoresOf(page)).map(([label]) => label.split(' ')[0])).toEqual(['To', 'Passwords', 'Our']);
  await checkScreen(page, 'rerank');
  await expectSnippetsToPrint(page, /index\W+1\b.*index\W+2\b.*index\W+0\b/s);
});

test('the names in a text are marked', async () => {
  const { page } = await openForm('dslim/bert-base-NER');
  await page.getByRole('textbox', { name: 'text' }).fill('😀 Ada Lovelace loved London.');
  await button(page, 'Run').click();
  await expect.poll(() => page.locator('mark').allTextContents()).toEqual(['Ada LovelacePER', 'LondonLOC']);
  await checkScreen(page, 'entities');
  await expectSnippetsToPrint(page, /LOC/);
});

test('an image that is dropped gets its labels', async () => {
  const { page, url } = await openForm('timm/resnet18.a1_in1k');
  const bytes = await photo('flower.jpg');
  const dataTransfer = await page.evaluateHandle(
    (numbers) => {
      const transfer = new DataTransfer();
      transfer.items.add(new File([Uint8Array.from(numbers)], 'my flower.jpg', { type: 'image/jpeg' }));
      return transfer;
    },
    [...bytes],
  );
  await page.getByText('Drop an image here').dispatchEvent('drop', { dataTransfer });
  const { label, score } = await answerTo(url, bytes);
  expect(await scoresOf(page)).toEqual([[label, expect.closeTo(score, 2)]]);
  await checkScreen(page, 'labels');
  await expectSnippetsToPrint(page, new RegExp(label), { files: { 'my flower.jpg': bytes } });
});

test('boxes are drawn where the model found things', async () => {
  const { page, url } = await openForm('facebook/detr-resnet-50');
  const buffer = await photo('china.jpg');
  await page.getByLabel('image').setInputFiles({ name: 'china.jpg', mimeType: 'image/jpeg', buffer });
  const { detections } = await answerTo(url, buffer);
  expect((await scoresOf(page)).map(([label]) => label)).toEqual(detections.map(({ label }) => label));
  await checkScreen(page, 'boxes');
  const image = await card(page, 'Response').getByRole('img').boundingBox();
  const drawn = await page.locator('.box').first().boundingBox();
  // The photograph is 640 pixels wide.
  const inPhoto = [drawn.x - image.x, drawn.y - image.y].map((offset) => (offset * 640) / image.width);
  expect(inPhoto).toEqual([expect.closeTo(detections[0].box.xmin, -1), expect.closeTo(detections[0].box.ymin, -1)]);
});
