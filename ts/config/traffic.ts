/** The parameter `nereid.traffic`, as in `"1=90, 2=10"`. */

import type { DiagnosticCollector } from '../base/diagnostic.js';
import { checkSum } from '../protocol/traffic.js';
import type { TrafficShares } from '../protocol/types.js';
import { at, type ModelConfig } from './schema.js';

export const TRAFFIC = 'nereid.traffic';

const SHARE = /\bv?(\d{1,18})\s*[=:]\s*(\d+(?:\.\d*)?|\.\d+)\s*%?/gi;

/** The config's traffic shares. Undefined if it has none, or they are invalid and reported. */
export function readTraffic(config: ModelConfig, report: DiagnosticCollector): TrafficShares | undefined {
  const text = config.parameters.get(TRAFFIC)?.string_value;
  if (text === undefined) return undefined;
  const fail = (problem: string, fix?: string) =>
    report.error('invalid-parameter', at(config, 'parameters', TRAFFIC), problem, fix);
  const pairs = [...text.matchAll(SHARE)].map(([, version = '', share]) => [String(BigInt(version)), Number(share)]);
  if (pairs.length === 0 || /[^\s,;]/.test(text.replaceAll(SHARE, '')))
    return fail(`parameter '${TRAFFIC}' takes a percentage for each version, as in "1=90, 2=10", got "${text}"`);
  const shares: TrafficShares = Object.fromEntries(pairs);
  if (Object.keys(shares).length < pairs.length)
    return fail(`parameter '${TRAFFIC}' names a version twice: "${text}"`, 'give each version one share');
  const problem = checkSum(shares);
  return problem ? fail(problem, `write ${TRAFFIC} as in "1=90, 2=10"`) : shares;
}

/** A copy of the config with `text` as its traffic shares, or with none. */
export function withTraffic(config: ModelConfig, text: string | undefined): ModelConfig {
  const parameters = new Map(config.parameters);
  if (text === undefined) parameters.delete(TRAFFIC);
  else parameters.set(TRAFFIC, { string_value: text });
  return { ...config, parameters };
}
