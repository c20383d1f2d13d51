/** Server-sent events. The status waits for the first, so that an early failure has its own. */

import type { NereidError } from '../errors.js';
import type { EncodedReply } from '../native/addon.js';
import { borrow } from '../native/borrow.js';
import type { HttpResponse } from './messages.js';
import { sendError } from './reply.js';

const HEADERS = {
  'Content-Type': 'text/event-stream; charset=utf-8',
  'Cache-Control': 'no-cache',
  // Or nginx would hold the events back.
  'X-Accel-Buffering': 'no',
};

export class EventStream {
  readonly #response: HttpResponse;

  constructor(response: HttpResponse) {
    this.#response = response;
  }

  write({ parts }: EncodedReply, onWritten?: () => void): void {
    const [chunks, release] = borrow(parts);
    if (!this.#response.headersSent) this.#response.writeHead(200, HEADERS);
    this.#response.write(Buffer.concat(chunks), onWritten);
    release();
  }

  end(error: NereidError | undefined, last: EncodedReply): void {
    if (!error) this.write(last);
    else if (this.#response.headersSent) this.#response.write(`data: ${JSON.stringify({ error: error.message })}\n\n`);
    else sendError(this.#response, error);
    this.#response.end();
  }
}
