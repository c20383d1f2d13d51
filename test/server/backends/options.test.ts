/** A backend's options, as they cross to Rust. */

import { expect, test } from 'vitest';
import type { BackendOptions } from '../../../ts/native/addon.js';
import { resolveOptions } from '../../../ts/options/options.js';
import { withEngine } from '../../../ts/server/create.js';

const SOURCE = { label: 'm:1', instances: [], busyWait: false, graphBytes: 0 };

/** The error for opening an identity model with each of `delays`, an option that takes only whole numbers. */
function refusals(delays: unknown[]): Promise<unknown[]> {
  return withEngine(resolveOptions({}), (engine) => {
    const open = (delayMilliseconds: unknown) =>
      engine.runtimes.open('identity', SOURCE, { delayMilliseconds } as BackendOptions['identity']);
    return Promise.all(delays.map((delay) => open(delay).catch((error) => error)));
  });
}

test('a value that Rust cannot take is refused by its key', async () => {
  const values = ['\ud800', -1, 2 ** 32, 1e300, Number.NaN, Number.POSITIVE_INFINITY];
  const refusal = { code: 'INVALID_ARG', message: expect.stringContaining("option 'delayMilliseconds' is invalid") };
  expect(await refusals(values)).toMatchObject(values.map(() => refusal));
});

test('a fraction arrives with every bit, as the error that quotes it shows', async () => {
  const fractions = Array.from({ length: 50 }, (_, index) => (index + 1) / 255);
  const quoted = (await refusals(fractions)).map((error) => Number(/`(.*?)`/.exec(String(error))?.[1]));
  expect(quoted).toEqual(fractions);
});
