/** How long a short request waits while the server works through long ones. */

import type { Contender } from './compare.js';
import { remote, type Server } from './contender.js';
import type { Table } from './report.js';
import type { Workload } from './workload.js';

export const DURING_INGEST_TABLE: Omit<Table, 'rows'> = {
  title: "One caller's queries, alone and during an ingest",
  columns: ['loneMs', 'p50Ms', 'maxMs', 'slowdownRatio'],
};

/** A contender whose turn times one caller's queries on an idle server, and then during an ingest. */
export function duringIngest(name: string, server: Server, queries: Workload, paragraphs: Workload): Contender {
  const querying = remote(name, server, 'OpenAI', { ...queries, callers: 1 });
  const ingesting = remote(name, server, 'OpenAI', paragraphs);
  const measure = async (seconds: number) => {
    const { p50Ms: loneMs = Number.NaN } = await querying.measure(seconds / 4);
    const [, busy] = await Promise.all([ingesting.measure(seconds), querying.measure(seconds)]);
    const { p50Ms, maxMs = Number.NaN, rows, checked } = busy;
    return { loneMs, p50Ms, maxMs, slowdownRatio: maxMs / loneMs, rows, checked };
  };
  return { name, measure };
}
