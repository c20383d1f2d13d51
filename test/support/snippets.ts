import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import type { Page } from 'playwright-core';
import { expect } from 'vitest';
import { snippetsOf } from './browser.js';
import { ROOT, succeed } from './process.js';
import { type Files, folder } from './repository.js';

/** Runs the console's code for a call in each language, beside `files`, and checks what it prints. */
export async function expectSnippetsToPrint(page: Page, printed: RegExp, { files = {} as Files, env = {} } = {}) {
  const { curl, TypeScript, Python } = await snippetsOf(page);
  const cwd = folder({ ...files, 'call.mjs': TypeScript, 'call.py': Python, 'node_modules/': '' });
  symlinkSync(ROOT, join(cwd, 'node_modules/nereid-server'));
  const commands = [
    [curl, 'bash', '-eo', 'pipefail', '-c', curl],
    [TypeScript, process.execPath, 'call.mjs'],
    [Python, join(process.env.VIRTUAL_ENV, 'bin/python'), 'call.py'],
  ];
  for (const [code, ...command] of commands)
    expect(await succeed(command, { cwd, env: { no_proxy: '127.0.0.1', ...env } }), code).toMatch(printed);
}
