/** The command's log: lines with Triton's prefixes, or JSON. */

import { appendFileSync, openSync } from 'node:fs';
import { invalid, messageOf } from '../base/errors.js';
import { LevelFilteredLogger, LOG_DEFAULTS, type Logger, type LogSettings } from '../base/logger.js';

const LETTERS = { debug: 'I', info: 'I', warn: 'W', error: 'E' };

export function createLogger(options: Partial<LogSettings>): Logger {
  const settings = { ...LOG_DEFAULTS, ...options };
  const descriptor = settings.file ? openLog(settings.file) : undefined;
  let hasFailed = false;
  // A full disk must not end the server.
  const append = (file: number, line: string) => {
    try {
      appendFileSync(file, line);
      hasFailed = false;
    } catch (error) {
      const problem = `--log-file cannot be written, so lines come here until it can: ${messageOf(error)}`;
      process.stderr.write(hasFailed ? line : `${formatLine('error', problem, settings.format)}\n${line}`);
      hasFailed = true;
    }
  };
  const writer = (level: keyof Logger) => (message: string) => {
    const line = `${formatLine(level, message, settings.format)}\n`;
    if (descriptor === undefined) (LETTERS[level] === 'I' ? process.stdout : process.stderr).write(line);
    else append(descriptor, line);
  };
  const sink = { debug: writer('debug'), info: writer('info'), warn: writer('warn'), error: writer('error') };
  return new LevelFilteredLogger(sink, settings);
}

function openLog(file: string): number {
  try {
    return openSync(file, 'a');
  } catch (error) {
    throw invalid(`--log-file cannot be written: ${messageOf(error)}`);
  }
}

function formatLine(level: keyof Logger, message: string, format: LogSettings['format']): string {
  const time = new Date().toISOString();
  const letter = LETTERS[level];
  const { pid } = process;
  if (format === 'json') return JSON.stringify({ time, level, pid, message: message.trim() });
  const prefix =
    format === 'ISO8601'
      ? `${time.slice(0, 19)}Z ${letter}`
      : `${letter}${time.slice(5, 7)}${time.slice(8, 10)} ${time.slice(11, 23)}000`;
  // Lines that look like a log entry are indented, so that a caller's text cannot forge one.
  return `${prefix} ${pid} nereid] ${message.replaceAll(/\n(?=[IWE]?\d)/g, '\n  ')}`;
}
