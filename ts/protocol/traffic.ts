/** Traffic shares, which split the requests that name no version among a model's versions. */

import { invalid } from '../base/errors.js';
import { isRecord, show } from '../base/rules.js';
import type { TrafficShares } from './types.js';

/** How far from 100 the shares may add up, so that thirds can be written as 33.3. */
const SUM_TOLERANCE = 0.1 + 1e-9;

/** Validates a caller's shares, and returns a copy. */
export function checkShares(shares: unknown): TrafficShares {
  const isShare = ([version, share]: [string, unknown]) =>
    /^(0|[1-9]\d{0,18})$/.test(version) && typeof share === 'number' && share >= 0;
  if (!isRecord(shares) || !Object.entries(shares).every(isShare))
    throw invalid(`traffic shares are percentages by version, such as {"1": 90, "2": 10}, got ${show(shares)}`);
  const problem = checkSum(shares as TrafficShares);
  if (problem) throw invalid(problem);
  return { ...(shares as TrafficShares) };
}

/** Says what is wrong if the shares do not add up to 100. */
export function checkSum(shares: TrafficShares): string | undefined {
  const sum = Object.values(shares).reduce((total, share) => total + share, 0);
  if (Math.abs(sum - 100) <= SUM_TOLERANCE) return undefined;
  return `traffic shares are percentages, and must add up to 100, but these add up to ${Number(sum.toFixed(3))}`;
}

/** Prints shares as the parameter `nereid.traffic` takes them. */
export function printShares(shares: TrafficShares): string {
  return Object.entries(shares)
    .map(([version, share]) => `${version}=${Number(share.toFixed(6))}`)
    .join(', ');
}
