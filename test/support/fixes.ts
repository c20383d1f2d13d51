/** Does what a diagnostic's printed fix says, as a reader would, knowing nothing else of the problem. */

import { execSync } from 'node:child_process';
import { readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Diagnostic } from 'nereid-server';

const VALUE = String.raw`(?:"[^"]*"|\[[^\]]*\]|\{(?:[^{}]|\{[^{}]*\})*\}|[-\w.]+)`;

/** Applies the first instruction in a diagnostic's fix, and returns the repository. It throws if there is none. */
export function applyFix(diagnostic: Diagnostic, repository: string): string {
  const fix =
    (diagnostic.fix ?? '')
      .split(/[;,] or /)
      .find((choice) => /(pass --|(run|write|add|remove|put|mean) (`|this))/.test(choice)) ?? '';
  const [, path] = /pass --model-repository=(.+)$/.exec(fix) ?? [];
  if (path) return execSync(`printf %s ${path}`, { encoding: 'utf8' });
  const [, command] = /run `(.+?)`/.exec(fix) ?? [];
  const [, name] = /name it (\S+), and/.exec(fix) ?? [];
  if (name) renameSync(diagnostic.file, join(diagnostic.file, '..', name));
  if (command) execSync(command);
  else editConfig(diagnostic, fix);
  return repository;
}

function editConfig({ file, line, column }: Diagnostic, fix: string): void {
  const config = line ? file : join(file, '../../config.pbtxt');
  const original = readFileSync(config, 'utf8');
  const lineStart = original
    .split('\n')
    .slice(0, (line ?? 1) - 1)
    .reduce((sum, text) => sum + text.length + 1, 0);
  const mark = lineStart + (column ?? 1) - 1;
  let text = original;
  /** The last match that starts at or before the mark, or else the first. */
  const replaceAtMark = (pattern: string, by: (old: string) => string) => {
    const matches = [...text.matchAll(new RegExp(pattern, 'g'))];
    const match = matches.findLast(({ index }) => index <= mark) ?? matches[0];
    text = text.slice(0, match.index) + by(match[0]) + text.slice(match.index + match[0].length);
  };
  const field = (name: string) => String.raw`\b${name}\b:?\s*${VALUE}`;
  const blocks = [...fix.matchAll(/`((?:in|out)put) (\{ name: ("[^"]*") .*?)`/g)];

  for (const [, verb, words] of fix.matchAll(/(did you mean|write|add|remove(?: this)?|put) `(.+?)`/g)) {
    if (verb === 'add') text += `\n${words}\n`;
    else if (verb === 'put') text = text.slice(0, mark) + words + text.slice(mark);
    else if (verb.startsWith('remove')) replaceAtMark(field(words), () => '');
    else if (verb === 'write' && !fix.includes('so that the block is'))
      replaceAtMark(field(/\w+/.exec(words)[0]), () => words);
    else if (verb === 'did you mean') {
      const [old] = /^("[^"]*"|[-\w.]+)/.exec(text.slice(mark));
      const keepsQuotes = old.startsWith('"') && old !== `"${words}"`;
      text = text.slice(0, mark) + (keepsQuotes ? `"${words}"` : words) + text.slice(mark + old.length);
    }
  }
  if (fix === 'remove this block') replaceAtMark(String.raw`(in|out)put \{[^{}]*\}`, () => '');
  for (const [, , block, name] of /the block/.test(fix) ? blocks : [])
    text = text.replace(new RegExp(String.raw`\{\s*name: ${name}(?:[^{}]|\{[^{}]*\})*\}`), block);
  if (text === original) throw new Error(`nothing to do in: ${fix}`);
  writeFileSync(config, text);
}
