import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { parseTriple } from '@napi-rs/cli';
import { expect, test } from 'vitest';
import { napi } from '../../package.json';
import { DEPLOY, manifest } from '../support/deploy.js';
import { ROOT, succeed } from '../support/process.js';

test('actionlint passes the workflows', async () => {
  expect(await succeed(['actionlint'])).toBe('');
});

test('the release workflow builds each platform package that the release depends on', () => {
  const [{ jobs }] = manifest(join(ROOT, '.github/workflows/release.yml'));
  expect(jobs.build.strategy.matrix.include.map(({ platform }) => platform)).toEqual(
    napi.targets.map((target: string) => parseTriple(target).platformArchABI),
  );
});

test("shellcheck passes the images' scripts", async () => {
  const cwd = join(DEPLOY, 'docker');
  const scripts = readdirSync(cwd, { recursive: true, encoding: 'utf8' }).filter((file) => /\.sh$|^bin\//.test(file));
  expect(await succeed(['shellcheck', ...scripts], { cwd })).toBe('');
});
