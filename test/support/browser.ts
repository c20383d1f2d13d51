/** Headless Chromium, and what tests of the console do with it. */

import { execSync } from 'node:child_process';
import { join } from 'node:path';
import axe from 'axe-core';
import { type BrowserContextOptions, chromium, type Locator, type Page } from 'playwright-core';
import { expect, onTestFinished } from 'vitest';

export const DESKTOP = { width: 1280, height: 860 };
const PHONE = { width: 375, height: 740 };

export async function openPage(options: BrowserContextOptions = {}): Promise<Page> {
  const browser = await chromium.launch({
    executablePath: execSync('command -v chromium || command -v google-chrome', { encoding: 'utf8' }).trim(),
    // So that the browser's own services reach nothing.
    args: ['--no-proxy-server', '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'],
  });
  onTestFinished(() => browser.close());
  const page = await browser.newPage(options);
  page.setDefaultTimeout(90_000);
  return page;
}

/** Opens the console. The test fails if the page throws, breaks its security policy or asks for another origin. */
export async function openConsole(url: string, fragment = ''): Promise<Page> {
  const page = await openPage({ viewport: DESKTOP });
  const faults: string[] = [];
  page.on('pageerror', (error) => faults.push(error.stack));
  page.on('console', (message) => message.text().includes('Content Security Policy') && faults.push(message.text()));
  page.on('request', (request) => new URL(request.url()).origin === new URL(url).origin || faults.push(request.url()));
  onTestFinished(() => expect(faults).toEqual([]));
  await page.goto(fragment ? `${url}/console/#/${fragment}` : url);
  return page;
}

/**
 * Checks the page at two widths and in both themes: axe finds nothing serious, and nothing runs off the side.
 * NEREID_SCREENSHOTS names a folder for the pictures.
 */
export async function checkScreen(page: Page, name: string): Promise<void> {
  await page.evaluate(axe.source);
  for (const colorScheme of ['dark', 'light'] as const) {
    for (const viewport of [PHONE, DESKTOP]) {
      await page.emulateMedia({ colorScheme });
      await page.setViewportSize(viewport);
      const variant = `${name}-${viewport.width}-${colorScheme}`;
      await expect
        .poll(() => page.evaluate('document.documentElement.scrollWidth'), { message: variant })
        .toBe(viewport.width);
      const { violations } = await page.evaluate<axe.AxeResults>('axe.run()');
      const serious = violations.filter(({ impact }) => impact === 'serious' || impact === 'critical');
      expect(
        serious.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`)),
        variant,
      ).toEqual([]);
      const folder = process.env.NEREID_SCREENSHOTS;
      if (folder) await page.screenshot({ path: join(folder, `${variant}.png`), fullPage: true });
    }
  }
}

export const card = (page: Page, name: string): Locator => page.getByRole('region', { name, exact: true });
export const button = (within: Page | Locator, name: string): Locator =>
  within.getByRole('button', { name, exact: true });

/** The code that the page shows for its call, in each language. */
export async function snippetsOf(page: Page): Promise<Record<string, string>> {
  const snippets = {};
  for (const language of ['TypeScript', 'Python', 'curl']) {
    await button(page, language).click();
    await page.getByRole('button', { name: language, pressed: true }).waitFor();
    snippets[language] = await card(page, 'The code').textContent();
  }
  return snippets;
}
