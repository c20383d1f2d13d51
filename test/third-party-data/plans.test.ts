/** Real plans. Their names give the builder's version and the GPU, as their sources do. */

import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { withJsonPrefix } from '../support/plans.js';
import { launch, NEREID, ROOT } from '../support/process.js';
import { folder } from '../support/repository.js';

const PLANS = join(ROOT, '../shared/data/plans');

async function inspect(content: Uint8Array) {
  return JSON.parse(
    (await launch([...NEREID, 'inspect', '--json', join(folder({ content }), 'content')]).ended).stdout,
  );
}

test.each(readdirSync(PLANS).filter((name) => name.endsWith('.plan')))('%s', async (name) => {
  const [, version = null, major, minor] = /trt-([\d.]+)-sm(\d)(\d)/.exec(name) ?? [];
  const file = readFileSync(join(PLANS, name));
  const expected = {
    kind: 'tensorrt_plan',
    builder_version: version,
    compute_capability: version && `${major}.${minor}`,
    stated_size: file.length,
  };
  expect(await inspect(file)).toMatchObject({ ...expected, problems: [] });
  expect(await inspect(withJsonPrefix(file))).toMatchObject({ ...expected, problems: [] });
  const cut = await inspect(file.subarray(0, -1));
  expect(cut.problems).toHaveLength(1);
  // With no magic, only its size shows that the oldest is a plan.
  if (version) expect(cut).toMatchObject(expected);
});
