/** A line of a file as a terminal shows it, with the token at a column marked. */

const CONTEXT = 60;
const TOKEN = /^(?:"(?:[^"\\]|\\.)*"|'[^']*'|[\w.]*\$\{[^}]*\}|-?[\w.]+|.)/su;
const WIDE = /[\p{Script=Hangul}\p{Script=Han}\p{Script=Hiragana}\p{Script=Katakana}\p{Emoji_Presentation}]/u;

/** Returns the part of `line` around `column`, and a line of carets to print under it. */
export function excerpt(line: string, column: number): { text: string; marks: string } {
  const before = line.slice(0, column - 1);
  const rest = line.slice(column - 1);
  const head = visible(before.length > CONTEXT ? `…${before.slice(-CONTEXT)}` : before);
  const token = visible((TOKEN.exec(rest)?.[0] ?? '').slice(0, CONTEXT));
  const tail = visible(rest.length > CONTEXT ? `${rest.slice(0, CONTEXT)}…` : rest);
  return { text: (head + tail).trimEnd(), marks: ' '.repeat(width(head)) + '^'.repeat(width(token) || 1) };
}

function visible(text: string): string {
  return text.replaceAll('\t', '    ').replaceAll(/[\p{Cc}\p{Cf}]/gu, '\ufffd');
}

function width(text: string): number {
  return [...text.normalize()].reduce((sum, character) => sum + (WIDE.test(character) ? 2 : 1), 0);
}
