/** Server-sent events. The status waits for the first, so that an early failure has its own. */

import type { NereidError } from '../errors.js';
import type { EncodedReply } from '../native/addon.js';
import { borrow } from '../native/borrow.js';
import type { Engine } from '../native/engine.js';
import type { HttpResponse } from './messages.js';
import { sendError } from './reply.js';
import { ReaderWatch } from './stalls.js';

const HEADERS = {
  'Content-Type': 'text/event-stream; charset=utf-8',
  'Cache-Control': 'no-cache',
  // Or nginx would hold the events back.
  'X-Accel-Buffering': 'no',
};

export class EventStream {
  readonly #response: HttpResponse;
  readonly #watch: ReaderWatch;
  /** These end the loans of the events that have not been written, which count as unread until then. */
  readonly #releases = new Set<() => void>();
  #isOver = false;

  constructor(response: HttpResponse, engine: Engine, model: string) {
    this.#response = response;
    this.#watch = new ReaderWatch(engine, {
      blocksOthers: () => !this.#isOver && engine.port.waitingFor(model) > 0,
      drop: () => response.destroy(),
    });
    response.on('close', () => {
      this.#watch.stop();
      for (const release of this.#releases) release();
      this.#releases.clear();
    });
  }

  write({ parts }: EncodedReply, onWritten?: () => void): void {
    const [chunks, release] = borrow(parts);
    const event = Buffer.concat(chunks);
    if (!this.#response.headersSent) this.#response.writeHead(200, HEADERS);
    this.#releases.add(release);
    this.#watch.addUnsent(event.length);
    this.#response.write(event, () => {
      if (this.#releases.delete(release)) release();
      this.#watch.addTaken(event.length);
      onWritten?.();
    });
  }

  end(error: NereidError | undefined, last: EncodedReply): void {
    this.#isOver = true;
    if (!error) this.write(last);
    else if (this.#response.headersSent) this.#response.write(`data: ${JSON.stringify({ error: error.message })}\n\n`);
    else sendError(this.#response, error);
    this.#response.end();
  }
}
