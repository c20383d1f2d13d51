import { isUtf8 } from 'node:buffer';
import { readdir, readFile, stat } from 'node:fs/promises';
import { isAbsolute, normalize } from 'node:path';

function isAbsence(error: unknown): boolean {
  const { code } = error as NodeJS.ErrnoException;
  return code === 'ENOENT' || code === 'ENOTDIR' || code === 'ELOOP';
}

/** What is at `path`, following links. Errors other than absence, such as a lack of permission, are thrown. */
export async function kindOf(path: string): Promise<'file' | 'folder' | 'missing'> {
  try {
    return (await stat(path)).isDirectory() ? 'folder' : 'file';
  } catch (error) {
    if (isAbsence(error)) return 'missing';
    throw error;
  }
}

/** The names in a folder, sorted, or none if there is no such folder. */
export async function list(folder: string): Promise<string[]> {
  try {
    return (await readdir(folder)).sort();
  } catch (error) {
    if (isAbsence(error)) return [];
    throw error;
  }
}

/**
 * Whether a relative path stays inside the folder that it is joined to.
 * Symbolic links are trusted, and not resolved.
 */
export function staysWithin(name: string): boolean {
  return !isAbsolute(name) && !name.includes('\0') && normalize(name).split('/')[0] !== '..';
}

export async function readText(file: string): Promise<string> {
  return decodeText(await readFile(file)).text;
}

/** Text as editors save it: UTF-8, UTF-16 with a byte order mark, or else Windows-1252. Lines end in `\n`. */
export function decodeText(bytes: Buffer): { text: string; encoding: ReturnType<typeof encodingOf>[1] } {
  const [label, encoding] = encodingOf(bytes);
  // Streaming, because Node 20's one-shot decoder takes Windows-1252 for Latin-1 and loses its curly quotes.
  return { text: new TextDecoder(label).decode(bytes, { stream: true }).replaceAll(/\r\n?/g, '\n'), encoding };
}

function encodingOf(bytes: Buffer) {
  const mark = bytes.toString('hex', 0, 3);
  if (mark.startsWith('fffe')) return ['utf-16le', 'UTF-16'] as const;
  if (mark.startsWith('feff')) return ['utf-16be', 'UTF-16'] as const;
  if (!isUtf8(bytes)) return ['windows-1252', 'Windows-1252'] as const;
  return ['utf-8', mark === 'efbbbf' ? 'UTF-8 with a byte order mark' : 'UTF-8'] as const;
}

/** Where to make a scratch folder. */
export interface Place {
  /** The folder to make it in, which is created if it is missing. */
  parent: string;
  /** Advice for an error message on how to choose another folder. */
  elsewhere: string;
}
