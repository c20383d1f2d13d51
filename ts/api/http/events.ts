/** Server-sent events. The HTTP status is sent with the first event, so that an early failure gets an error status. */

import type { NereidError } from '../../base/errors.js';
import type { EncodedReply } from '../../native/addon.js';
import type { Engine } from '../../native/engine.js';
import { ReplyReader } from '../../native/reply-reader.js';
import type { HttpResponse } from './messages.js';
import { sendError } from './reply.js';
import { SlowReaderGuard } from './stalls.js';

const HEADERS = {
  'Content-Type': 'text/event-stream; charset=utf-8',
  'Cache-Control': 'no-cache',
  // Without this, nginx would hold the events back.
  'X-Accel-Buffering': 'no',
};

/** Writes a model's streamed responses to an HTTP response, as server-sent events. */
export class ServerSentEventWriter {
  readonly #response: HttpResponse;
  readonly #watch: SlowReaderGuard;
  /** The events that have not been written, which count as unread until they are released. */
  readonly #unwritten = new Set<ReplyReader>();
  #isOver = false;

  constructor(response: HttpResponse, engine: Engine, model: string) {
    this.#response = response;
    this.#watch = new SlowReaderGuard(engine, {
      blocksOthers: () => !this.#isOver && engine.requests.waitingFor(model) > 0,
      drop: () => response.destroy(),
    });
    response.on('close', () => {
      this.#watch.stop();
      for (const body of this.#unwritten) body.release();
      this.#unwritten.clear();
    });
  }

  write(reply: EncodedReply, onWritten?: () => void): void {
    const body = new ReplyReader(reply);
    const event = body.copyAll();
    if (!this.#response.headersSent) this.#response.writeHead(200, HEADERS);
    this.#unwritten.add(body);
    this.#watch.addUnsent(event.length);
    this.#response.write(event, () => {
      this.#unwritten.delete(body);
      body.release();
      this.#watch.addSent(event.length);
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
