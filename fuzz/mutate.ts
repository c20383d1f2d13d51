/** Random changes to an input, the same for the same seed. */

/** Gives a whole number below `bound`. */
export type Random = (bound: number) => number;

/** A xorshift generator. Its seed must not be 0. */
export function seeded(seed: number): Random {
  let state = seed;
  return (bound) => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return (state >>> 0) % bound;
  };
}

export function pick<T>(items: readonly T[], random: Random): T {
  return items[random(items.length)] as T;
}

export const COMMON_TOKENS = [
  ...'"\'\\{}[]:,;=-./ \t\r\n\0\u00a0\ufeffé😀',
  ...'0 -1 0.5 1e99 65536 4294967296 9007199254740993 18446744073709551616 NaN'.split(' '),
  ...'null true "" [] {} __proto__ constructor {"toString":1} \\u0000 \\ud800'.split(' '),
];

export interface MutationSources {
  corpus: readonly Buffer[];
  tokens: readonly string[];
  maxLength: number;
}

export function mutate({ corpus, tokens, maxLength }: MutationSources, random: Random): Buffer {
  let input = pick(corpus, random);
  for (let changes = 1 + random(3); changes > 0; changes--) {
    const [start, end] = span(input, random);
    const other = pick(corpus, random);
    const own = input.subarray(start, end);
    const token = Buffer.from(pick(tokens, random));
    const replacements = [
      () => Buffer.alloc(0),
      () => token,
      () => Buffer.concat([token, own]),
      () => other.subarray(...span(other, random)),
      () => Buffer.concat([Buffer.of(random(256)), own.subarray(1)]),
      () => Buffer.concat([own, own]),
    ];
    // Rare, since a long input is slow. It is what shows a deep recursion, or a pattern that backtracks.
    const isLong = random(100) === 0;
    const replacement = isLong
      ? Buffer.alloc(random(maxLength), pick([own, token], random).toString() || ' ')
      : pick(replacements, random)();
    input = Buffer.concat([input.subarray(0, start), replacement, input.subarray(end)]);
  }
  return input.subarray(0, maxLength);
}

/** Picks a range of the input: a few bytes or, as often, a whole word. */
function span(input: Buffer, random: Random): [number, number] {
  let start = random(input.length + 1);
  if (random(2) === 0) return [start, start + random(2 << random(6))];
  const isInWord = (at: number) => /[\w.]/.test(input.toString('latin1', at, at + 1));
  let end = start;
  while (start > 0 && isInWord(start - 1)) start--;
  while (isInWord(end)) end++;
  return [start, end];
}
