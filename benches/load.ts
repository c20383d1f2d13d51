/** Closed-loop load: each caller sends its next request when the last is answered. */

export interface Load {
  rows: number;
  seconds: number;
  p99Milliseconds: number;
}

/** Sends request `index`, and gives the number of rows that it had. */
export type Caller = (index: number) => Promise<number>;

export async function drive(callers: readonly Caller[], requestCount: number, seconds: number): Promise<Load> {
  const started = performance.now();
  const latencies: number[] = [];
  let [next, rows] = [0, 0];
  const loop = async (call: Caller) => {
    let now = started;
    do {
      const sent = now;
      const answered = await call(next++ % requestCount);
      now = performance.now();
      rows += answered;
      latencies.push(now - sent);
    } while (now - started < seconds * 1000);
  };
  await Promise.all(callers.map(loop));
  const elapsed = (performance.now() - started) / 1000;
  const p99Milliseconds = Float64Array.from(latencies).sort()[Math.floor(latencies.length * 0.99)] as number;
  return { rows, seconds: elapsed, p99Milliseconds };
}
