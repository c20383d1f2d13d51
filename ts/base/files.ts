import { isUtf8 } from 'node:buffer';
import { readdir, readFile, stat } from 'node:fs/promises';
import { isAbsolute, normalize } from 'node:path';
import { getBOMEncoding, legacyHookDecode, TextDecoder } from '@exodus/bytes/encoding-lite.js';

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

/** A text file's contents, and the encoding that they were read in. */
export interface DecodedText {
  /** The text, without a byte order mark, and with every line ending as `\n`. */
  text: string;
  encoding: 'utf-8' | 'utf-16le' | 'utf-16be' | 'windows-1252';
  hasByteOrderMark: boolean;
  /** Whether some bytes are not in the encoding that the mark names. `text` has U+FFFD in their place. */
  isMalformed: boolean;
}

/**
 * Decodes a text file as the WHATWG Encoding standard does, by its byte order mark. Without one it is UTF-8, and bytes
 * that are not valid UTF-8 are Windows-1252.
 */
export function decodeText(bytes: Uint8Array): DecodedText {
  const marked = getBOMEncoding(bytes);
  const encoding = marked ?? (isUtf8(bytes) ? 'utf-8' : 'windows-1252');
  // Appending a line break with `echo` leaves half a character at the end of a UTF-16 file.
  const whole = encoding.startsWith('utf-16') ? bytes.subarray(0, bytes.length - (bytes.length % 2)) : bytes;
  const text = legacyHookDecode(whole, encoding).replaceAll(/\r\n?/g, '\n');
  return { text, encoding, hasByteOrderMark: marked !== null, isMalformed: marked !== null && !isValid(whole, marked) };
}

function isValid(bytes: Uint8Array, encoding: string): boolean {
  try {
    new TextDecoder(encoding, { fatal: true }).decode(bytes);
    return true;
  } catch {
    return false;
  }
}

/** Where to make a scratch folder. */
export interface ScratchParentFolder {
  /** The folder to make it in, which is created if it is missing. */
  parent: string;
  /** Advice for an error message on how to choose another folder. */
  elsewhere: string;
}
