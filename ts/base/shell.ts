/** Quotes a path or name so that it can be pasted into a shell as one argument. */
export function shellWord(word: string): string {
  const safe = word.startsWith('-') ? `./${word}` : word;
  return /^[\p{L}\p{M}\p{N}_@%+=:,./-]+$/u.test(safe) ? safe : `'${safe.replaceAll("'", String.raw`'\''`)}'`;
}

export function repositoryFlag(path: string): string {
  return `--model-repository=${shellWord(path)}`;
}
