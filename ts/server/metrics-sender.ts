/** Sends the metrics to scrapers, without holding the event loop, and within a bound on memory. */

import type { HttpResponse } from '../api/http/messages.js';
import { shareRuns } from '../base/shared-runs.js';
import { nextSlice } from '../base/time-slices.js';

const CONTENT_TYPE = 'text/plain; version=0.0.4; charset=utf-8';

/** The most bytes that are written in one turn of the event loop. */
const FRAGMENT_BYTES = 256 << 10;

/** The texts that scrapers are still reading may take this much memory, or be this many, whichever allows more. */
const MAX_HELD = { bytes: 64 << 20, texts: 4 };

/** Where the texts come from. Each is released once, when no socket uses it any more. */
export interface MetricsTextSource {
  read(): Promise<ArrayBuffer>;
  release(text: ArrayBuffer): void;
}

export class MetricsScrapeResponder {
  readonly #source: MetricsTextSource;
  readonly #read = shareRuns(() => this.#source.read());
  /** The responses that are reading each text, from the oldest text to the newest. */
  readonly #readers = new Map<ArrayBuffer, Set<HttpResponse>>();

  constructor(source: MetricsTextSource) {
    this.#source = source;
  }

  /** Answers a scrape. Those that arrive together share one text. */
  async send(response: HttpResponse): Promise<void> {
    const text = await this.#read();
    const readers = this.#readers.get(text) ?? new Set();
    this.#readers.set(text, readers.add(response));
    const closed = new Promise<void>((resolve) => response.on('close', resolve));
    this.#dropSlowReaders();

    response.writeHead(200, { 'Content-Type': CONTENT_TYPE, 'Content-Length': text.byteLength });
    await writeInFragments(response, Buffer.from(text), closed);
    await closed;
    readers.delete(response);
    if (readers.size > 0) return;
    this.#readers.delete(text);
    // Left to the garbage collector, every few texts would cause a full collection.
    this.#source.release(text);
  }

  /** Disconnects the readers of the oldest texts, while the memory is over its bound. */
  #dropSlowReaders(): void {
    let bytes = [...this.#readers.keys()].reduce((sum, text) => sum + text.byteLength, 0);
    for (const [text, readers] of this.#readers) {
      if (bytes <= MAX_HELD.bytes || this.#readers.size <= MAX_HELD.texts) return;
      bytes -= text.byteLength;
      this.#readers.delete(text);
      for (const reader of readers) reader.destroy();
    }
  }
}

/** Waits for a time slice before each write, the first included, by which time all who share `body` have joined it. */
async function writeInFragments(response: HttpResponse, body: Buffer, closed: Promise<void>): Promise<void> {
  for (let start = 0; start < body.length; start += FRAGMENT_BYTES) {
    await nextSlice();
    const fragment = body.subarray(start, start + FRAGMENT_BYTES);
    const written = new Promise<boolean>((resolve) => response.write(fragment, (error) => resolve(!error)));
    if (!(await Promise.race([written, closed]))) return;
  }
  response.end();
}
