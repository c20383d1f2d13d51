import { distance } from 'fastest-levenshtein';

/** The candidate that `word` is most likely a typo of, if any is close. */
export function nearest(word: string, candidates: Iterable<string>): string | undefined {
  const plainWord = plainSpelling(word);
  let best: string | undefined;
  let least = Math.floor(Math.max(word.length, 3) / 3) + 1;
  for (const candidate of candidates) {
    const edits = distance(plainWord, plainSpelling(candidate));
    if (edits >= least) continue;
    best = candidate;
    least = edits;
  }
  return best;
}

/** A name without the differences that `nearest` ignores: case, hyphens and underscores. */
export function plainSpelling(name: string): string {
  return name.toLowerCase().replaceAll(/[-_]/g, '');
}

/** Advice for an unknown name: the nearest candidate, or else all of them. */
export function suggest(word: string, candidates: readonly string[]): string {
  const best = nearest(word, candidates);
  return best === undefined ? `expected one of: ${candidates.join(', ')}` : `did you mean \`${best}\`?`;
}
