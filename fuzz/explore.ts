/** Feeds a target mutated inputs. One that is refused for a new reason has reached new code, and is mutated further. */

import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { COMMON_TOKENS, mutate, pick, seeded } from './mutate.js';
import type { OpenTarget, Parser, Refusal } from './target.js';

export const TARGETS = ['config', 'http', 'client', 'settings'];

const USUAL_LENGTH = 4096;
const MAX_CORPUS = 500;
const MAX_KEPT_LENGTH = 2048;

export class Finding extends Error {
  readonly parser: string;
  readonly input: Buffer;

  constructor(parser: string, input: Buffer, cause: unknown) {
    super(`${parser} fails on ${JSON.stringify(input.toString('latin1', 0, 1000))}: ${cause}`, { cause });
    this.parser = parser;
    this.input = input;
  }
}

export interface FuzzOptions {
  seed: number;
  /** Whether to try another input, given the number tried so far. */
  shouldContinue(runs: number): boolean;
  /** An input that takes more CPU time is a finding. */
  slowMs?: number;
}

/** Fuzzes one target. Returns the number of inputs tried, or throws a `Finding`. */
export async function explore(name: string, plan: FuzzOptions): Promise<number> {
  const { open }: { open: OpenTarget } = await import(`./targets/${name}.ts`);
  const folder = await mkdtemp(join(tmpdir(), 'nereid-fuzz-'));
  try {
    const target = await open(folder);
    return await run(target.parsers, plan).finally(() => target.close?.());
  } finally {
    await rm(folder, { recursive: true });
  }
}

export function cpuMs(): number {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1000;
}

async function run(
  parsers: Record<string, Parser>,
  { seed, shouldContinue, slowMs = Infinity }: FuzzOptions,
): Promise<number> {
  const searches = Object.entries(parsers).map(([name, { seeds, tokens = [], maxLength = USUAL_LENGTH, check }]) => ({
    name,
    check,
    maxLength,
    corpus: seeds.map((input): Buffer => Buffer.from(input)),
    tokens: [...COMMON_TOKENS, ...tokens],
    reasons: new Set<string>(),
  }));
  const attempt = async ({ name, check }: (typeof searches)[number], input: Buffer): Promise<Refusal> => {
    try {
      const start = cpuMs();
      const refusal = await check(input);
      if (cpuMs() - start > slowMs) throw new Error(`${input.length} bytes took ${Math.round(cpuMs() - start)} ms`);
      return refusal;
    } catch (cause) {
      throw new Finding(name, input, cause);
    }
  };
  for (const search of searches) {
    for (const input of search.corpus) {
      const refusal = await attempt(search, input);
      if (refusal !== undefined) throw new Finding(search.name, input, `the seed is refused: ${refusal}`);
    }
  }

  const random = seeded(seed);
  let runs = 0;
  for (; shouldContinue(runs); runs++) {
    const search = pick(searches, random);
    const { corpus, reasons } = search;
    const input = mutate(search, random);
    const refusal = await attempt(search, input);
    if (input.length > MAX_KEPT_LENGTH) continue;
    // Most inputs are refused, so some accepted ones are kept to let changes add up.
    const reason = refusal === undefined ? `accepted ${input.length >> 3}` : reasonOf(refusal);
    if (reasons.has(reason) || corpus.length >= MAX_CORPUS) continue;
    reasons.add(reason);
    corpus.push(input);
  }
  return runs;
}

/** A message without what it quotes of the input. */
function reasonOf(refusal: string): string {
  return refusal.replace(/[`'"].*[`'"]|\/\S*|U\+\w+|--?\S*|\d+/gs, '').slice(0, 40);
}
