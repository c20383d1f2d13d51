/** The flags for what the command does and the library leaves to its host: start-up order, signals and the log. */

import { parseBoolean } from '../../base/boolean.js';
import { LOG_FORMATS } from '../../base/logger.js';
import { BOOL, choice, convert, count, type Flag, type FlagValueType, text } from '../../options/arguments.js';
import { DEFAULT_CLOSE_TIMEOUT_MS } from '../../server/frontend.js';
import { fromTriton, type PartlyParsedServeOptions, setterFor } from './state.js';

const commandFlag = setterFor((state) => state);
const logFlag = setterFor(({ log }) => log);

const SECONDS_AS_MS = convert(count('SECONDS'), (seconds) => seconds * 1000);

export const LIFECYCLE_FLAGS: Flag<PartlyParsedServeOptions>[] = [
  commandFlag(
    'listen-before-load',
    'listensFirst',
    BOOL,
    'Open the ports first, and be live but not ready while the models load. Default: false',
  ),
  commandFlag(
    'exit-delay-secs',
    'exitDelayMs',
    SECONDS_AS_MS,
    'After SIGTERM, report not ready but go on serving this long, so that a load balancer can turn away. Default: 0',
  ),
  fromTriton(
    commandFlag(
      'exit-timeout-secs',
      'exitTimeoutMs',
      SECONDS_AS_MS,
      `How long work in flight may take after SIGTERM and that delay. Default: ${DEFAULT_CLOSE_TIMEOUT_MS / 1000}`,
    ),
  ),
];

const VERBOSITY: FlagValueType<number> = {
  placeholder: 'LEVEL',
  wanted: 'a number, true or false',
  parse: (value) => count('', 0, 2 ** 32 - 1).parse(value) ?? { true: 1, false: 0 }[String(parseBoolean(value))],
};

export const LOG_FLAGS: Flag<PartlyParsedServeOptions>[] = [
  logFlag('log-verbose', 'verbose', VERBOSITY, "Above 0, also log the runtimes' own messages. Default: 0"),
  logFlag('log-info', 'info', BOOL, 'Likewise --log-warning and --log-error. Default: true'),
  logFlag('log-warning', 'warning', BOOL),
  logFlag('log-error', 'error', BOOL),
  logFlag('log-format', 'format', choice(...LOG_FORMATS), 'How the time is written, or one JSON object a line.'),
  logFlag('log-file', 'file', text('PATH'), 'Append to this file instead of the console.'),
].map(fromTriton);
