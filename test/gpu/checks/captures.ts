/** Captures that must fail, and captures that must not. */

import assert from 'node:assert/strict';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import type { Check } from '../check.js';
import { COPIER_NEEDS, type CopierRuntime, recur, writeCopier } from '../copiers.js';
import { expectGraphs, scratch, withServer } from '../harness.js';

export const uncapturable: Check = {
  name: 'uncapturable',
  claim: 'a model that cannot be captured runs plainly',
  seconds: 60,
  ...COPIER_NEEDS.pytorch,
  async run() {
    const modelRepository = await scratch();
    await writeCopier(join(modelRepository, 'm'), 'pytorch', { waits: true });
    return withServer({ modelRepository }, async ({ server, logged }) => {
      await recur(server, 'm', 1, 30);
      const notices = logged(/without CUDA graphs: its capture failed/);
      assert.equal(notices.length, 1, `there were ${notices.length} notices of a failed capture, and not one`);
      return { detail: '30 answers, and one notice' };
    });
  },
};

const LOADS = 12;
/** Between loads, so that each begins while graphs are being captured. */
const GAP_MS = 30;
const MAX_ROWS = 64;

export function loadDuringCapture(runtime: CopierRuntime): Check {
  return {
    name: `${runtime}-load-during-capture`,
    claim: 'loads and captures do not fail each other',
    seconds: 90,
    ...COPIER_NEEDS.pytorch,
    needs: [...new Set([...COPIER_NEEDS.pytorch.needs, ...COPIER_NEEDS[runtime].needs])],
    async run() {
      const modelRepository = await scratch();
      await Promise.all([
        writeCopier(join(modelRepository, 'capturing'), 'pytorch'),
        writeCopier(join(modelRepository, 'loading'), runtime),
      ]);
      return withServer({ modelRepository, modelControlMode: 'explicit' }, async (served) => {
        const { server } = served;
        let isLoading = true;
        // Each number of rows is a new shape to capture, and so is each after a reload.
        const capture = async () => {
          do {
            await server.load('capturing');
            for (let rows = 1; rows <= MAX_ROWS; rows++) await recur(server, 'capturing', rows, 6);
            await server.unload('capturing');
          } while (isLoading);
        };
        const load = async () => {
          for (let turn = 0; turn < LOADS; turn++) {
            await setTimeout(GAP_MS);
            await server.load('loading');
            await recur(server, 'loading', 1, 1);
            await setTimeout(GAP_MS);
            await server.unload('loading');
          }
          isLoading = false;
        };
        await Promise.all([capture(), load()]);
        expectGraphs(served);
        return { detail: `${LOADS} loads and unloads among ${served.logged(/captured a CUDA graph/).length} captures` };
      });
    },
  };
}
