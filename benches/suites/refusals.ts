/** How soon input past a limit is refused. docs/reference/robustness.md has the method. */

import { MEMORY_CAP_BYTES, tryRefusals } from '../refusals.js';
import type { Run } from '../suite.js';

const MOST_MILLISECONDS = 1000;
/** The shortest turn at which times are judged. A run with shorter turns only checks that the benchmark works. */
const LEAST_JUDGED_SECONDS = 2;

export async function refusals(run: Run): Promise<void> {
  const all = await tryRefusals(run.scratch);
  const isJudged = run.seconds >= LEAST_JUDGED_SECONDS;
  for (const { name, wanted, said, milliseconds, nextStatus } of all) {
    if (!said.includes(wanted)) run.miss(`${name}: the answer lacks '${wanted}': ${said.slice(0, 200)}`);
    if (isJudged && milliseconds > MOST_MILLISECONDS)
      run.miss(`${name}: the refusal took ${Math.round(milliseconds)} ms`);
    if (nextStatus !== 200) run.miss(`${name}: the next request got ${nextStatus}`);
  }
  run.show({
    title: `Input past the default limits, with ${MEMORY_CAP_BYTES / 2 ** 30} GiB of memory`,
    columns: ['refusalMaxMs'],
    rows: all.map(({ name, milliseconds }) => ({ name, turns: [{ refusalMaxMs: milliseconds, checked: 2 }] })),
  });
}
