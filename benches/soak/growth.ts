/** Measures the resources that a server and its workers use, and whether they grow. */

import { descriptorsOf, mappedFilesOf, residentBytes, sessionOf, unlessGone } from '../proc.js';
import { median } from '../report.js';

/** The resources that are measured, with the fraction by which each may rise. Allocators and V8 make memory vary. */
const ALLOWANCES = { 'memory MB': 0.05, descriptors: 0, threads: 0, processes: 0, 'shared memory objects': 0 };

export type ResourceUsage = Record<keyof typeof ALLOWANCES, number>;

export interface Trend {
  what: keyof ResourceUsage;
  /** Medians of the second third of the samples, and of the last. The first is the warm-up. */
  middle: number;
  last: number;
  hasGrown: boolean;
}

export function measureUsage(server: number): ResourceUsage {
  const session = sessionOf(server);
  const pids = session.map(({ pid }) => pid);
  const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);
  const descriptors = pids.flatMap(descriptorsOf);
  const files = [...descriptors, ...pids.flatMap(mappedFilesOf)];
  return {
    'memory MB': Math.round(sum(pids.map((pid) => unlessGone(() => residentBytes(pid, 'VmRSS')) || 0)) / 1e6),
    descriptors: descriptors.length,
    threads: sum(session.map(({ threads }) => threads)),
    processes: session.length,
    'shared memory objects': files.filter((file) => /^\/(memfd:|dev\/shm\/)/.test(file)).length,
  };
}

export function findTrends(samples: readonly ResourceUsage[]): Trend[] {
  const third = Math.floor(samples.length / 3);
  return (Object.keys(ALLOWANCES) as (keyof ResourceUsage)[]).map((what) => {
    const values = samples.map((sample) => sample[what]);
    const middle = median(values.slice(-2 * third, -third));
    const last = median(values.slice(-third));
    return { what, middle, last, hasGrown: last > middle * (1 + ALLOWANCES[what]) };
  });
}
