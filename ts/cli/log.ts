/** The command's log, with Triton's line prefixes. */

import { appendFileSync, openSync } from 'node:fs';
import { invalid, messageOf } from '../errors.js';
import type { Logger } from '../logger.js';

export interface LogOptions {
  verbose?: boolean;
  info?: boolean;
  warning?: boolean;
  error?: boolean;
  format?: 'default' | 'ISO8601';
  file?: string;
}

export function createLogger({
  verbose = false,
  info = true,
  warning = true,
  error = true,
  format,
  file,
}: LogOptions): Logger {
  const descriptor = file === undefined ? undefined : openLog(file);
  const level = (letter: string, enabled: boolean) => (message: string) => {
    if (!enabled) return;
    const line = `${prefix(letter, format)} ${process.pid} nereid] ${message}\n`;
    if (descriptor === undefined) (letter === 'I' ? process.stdout : process.stderr).write(line);
    else appendFileSync(descriptor, line);
  };
  return { debug: level('I', verbose), info: level('I', info), warn: level('W', warning), error: level('E', error) };
}

function openLog(file: string): number {
  try {
    return openSync(file, 'a');
  } catch (error) {
    throw invalid(`--log-file cannot be written: ${messageOf(error)}`);
  }
}

function prefix(letter: string, format: LogOptions['format']): string {
  const now = new Date().toISOString();
  if (format === 'ISO8601') return `${now.slice(0, 19)}Z ${letter}`;
  return `${letter}${now.slice(5, 7)}${now.slice(8, 10)} ${now.slice(11, 23)}000`;
}
