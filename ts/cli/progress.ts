import { showSize } from '../base/size.js';
import type { DownloadProgressCallback } from '../tools/pull/source.js';

const REDRAW_MS = 100;
/** When output is not a terminal, a file this large gets a line for each tenth, and a smaller one only a final line. */
const LARGE_BYTES = 10e6;

/** Shows the progress of downloads and other long steps. */
export interface ProgressBar {
  progress: DownloadProgressCallback;
  /** Announces a long step. A terminal counts its seconds until anything else is shown. */
  step(name: string): void;
  /** Clears an unfinished line, so that a message can follow. */
  clear(): void;
}

/** Replaces the terminal's last line, and writes nothing to a log. An empty text clears it. */
export function showProgress(text: string): void {
  const { stderr } = process;
  if (stderr.isTTY) stderr.write(`\r\x1b[K${stderr.columns ? text.slice(0, stderr.columns - 1) : text}`);
}

/** Creates a progress bar on `stream`. On a terminal it redraws one line for each file. */
export function createProgressBar(stream: NodeJS.WriteStream): ProgressBar {
  let drawnAt = 0;
  let tenthsLogged = 0;
  let ticker: NodeJS.Timeout | undefined;
  const clear = () => {
    clearInterval(ticker);
    if (stream.isTTY) stream.write('\r\x1b[K');
  };
  const step = (name: string) => {
    clear();
    stream.write(`${name}\n`);
    const start = Date.now();
    const tick = () => stream.write(`\r\x1b[K${Math.round((Date.now() - start) / 1000)} s`);
    if (stream.isTTY) ticker = setInterval(tick, 1000).unref();
  };
  const progress: DownloadProgressCallback = ({ path, size }, received, isDone) => {
    const share = size ? received / size : 0;
    const line = `${path}  ${showSize(received)}${size ? ` of ${showSize(size)}  ${Math.floor(share * 100)}%` : ''}`;
    if (isDone) {
      clear();
      stream.write(`${line}\n`);
      tenthsLogged = 0;
    } else if (stream.isTTY && Date.now() - drawnAt >= REDRAW_MS) {
      clear();
      stream.write(stream.columns ? line.slice(1 - stream.columns) : line);
      drawnAt = Date.now();
    } else if (!stream.isTTY && (size ?? 0) >= LARGE_BYTES && Math.floor(share * 10) > tenthsLogged) {
      stream.write(`${line}\n`);
      tenthsLogged = Math.floor(share * 10);
    }
  };
  return { progress, step, clear };
}
