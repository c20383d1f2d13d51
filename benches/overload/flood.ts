/** More large bodies than the queues may hold, from callers that would wait. */

import type { Figures } from '../report.js';
import { cycle } from '../workload.js';
import { type OverloadHarness, openLoop } from './harness.js';

export const BODY_BYTES = 2e6;
export const BODIES_PER_SECOND = 50;

const REFUSAL = /HTTP\/1.1 503 .*\nretry-after:|^gRPC status 14:/is;

export function flood(harness: OverloadHarness, models: readonly string[], seconds: number): Promise<Figures> {
  const refusalsMs: number[] = [];
  const call = (index: number) => {
    const started = performance.now();
    const send = harness.patient(cycle(models, index), BODY_BYTES / Float32Array.BYTES_PER_ELEMENT);
    return send().catch((error: Error) => {
      if (!REFUSAL.test(error.message)) throw error;
      refusalsMs.push(performance.now() - started);
      return 0;
    });
  };
  return harness.watch(seconds, async () => {
    const { rows } = await openLoop(call, BODIES_PER_SECOND, seconds);
    return { rows, refused: refusalsMs.length, refusalMaxMs: Math.max(0, ...refusalsMs) };
  });
}
