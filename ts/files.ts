import { readdir, readFile, stat } from 'node:fs/promises';

function isAbsence(error: unknown): boolean {
  const { code } = error as NodeJS.ErrnoException;
  return code === 'ENOENT' || code === 'ENOTDIR';
}

/** Links are followed. Anything but absence, such as a lack of permission, is thrown. */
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

/** Text as editors save it: UTF-8, UTF-16 with a byte order mark, or else Windows-1252. Lines end in `\n`. */
export async function readText(file: string): Promise<string> {
  return decode(await readFile(file)).replaceAll(/\r\n?/g, '\n');
}

function decode(bytes: Buffer): string {
  const mark = bytes.toString('hex', 0, 2);
  if (mark === 'fffe' || mark === 'feff')
    return new TextDecoder(mark === 'fffe' ? 'utf-16le' : 'utf-16be').decode(bytes);
  try {
    return new TextDecoder('utf-8', { fatal: true }).decode(bytes);
  } catch {
    // Streaming, because Node 20's one-shot decoder takes this encoding for Latin-1 and loses its curly quotes.
    return new TextDecoder('windows-1252').decode(bytes, { stream: true });
  }
}
