/** Server-sent events. The HTTP status is sent with the first event, so that an early failure gets an error status. */

import type { NereidError } from '../../base/errors.js';
import type { EncodedReply } from '../../native/addon.js';
import type { Engine } from '../../native/engine.js';
import { ReplyReader } from '../../native/reply-reader.js';
import type { CallRecord } from './call-record.js';
import type { HttpResponse } from './messages.js';
import { type ErrorDescriber, errorReply, sendError } from './reply.js';
import { SlowReaderGuard } from './stalls.js';

const HEADERS = {
  'Content-Type': 'text/event-stream; charset=utf-8',
  'Cache-Control': 'no-cache',
  // Without this, nginx would hold the events back.
  'X-Accel-Buffering': 'no',
};

const DONE = Buffer.from('data: [DONE]\n\n');

/** A route's answer that is sent as one event for each value, and then `[DONE]`, as OpenAI does. */
export class EventStream {
  readonly model: string;
  readonly values: AsyncIterable<object>;

  constructor(model: string, values: AsyncIterable<object>) {
    this.model = model;
    this.values = values;
  }
}

/** Writes a model's streamed responses to an HTTP response, as server-sent events. */
export class ServerSentEventWriter {
  readonly #response: HttpResponse;
  readonly #record: CallRecord;
  readonly #watch: SlowReaderGuard;
  /** For each event that has not been written, what to call once it has been, or never will be. */
  readonly #unwritten = new Set<() => void>();
  #isOver = false;
  #isClosed = false;

  constructor(response: HttpResponse, record: CallRecord, engine: Engine, model: string) {
    this.#response = response;
    this.#record = record;
    this.#watch = new SlowReaderGuard(engine, {
      blocksOthers: () => !this.#isOver && engine.requests.waitingFor(model) > 0,
      drop: () => response.destroy(),
    });
    response.on('close', () => {
      this.#isClosed = true;
      this.#watch.stop();
      for (const release of this.#unwritten) release();
      this.#unwritten.clear();
    });
  }

  /** Writes an event that the engine has encoded. It counts as unread until then. */
  write(reply: EncodedReply, onWritten?: () => void): void {
    const body = new ReplyReader(reply);
    this.#record.addReply(reply);
    this.#write(body.copyAll(), () => body.release(), onWritten);
  }

  end(error: NereidError | undefined, last: EncodedReply): void {
    if (error) this.fail(error);
    else this.#finish(() => this.write(last));
  }

  /** Writes each value once the one before it has left, so that a slow reader's backlog stays in the engine's budget. */
  async writeAll(values: AsyncIterable<object>): Promise<void> {
    for await (const value of values) await new Promise<void>((resolve) => this.#write(toEvent(value), resolve));
    this.#finish(() => this.#write(DONE, () => {}));
  }

  fail(error: unknown, describe?: ErrorDescriber): void {
    const response = this.#response;
    this.#record.failInference(error);
    this.#finish(() =>
      response.headersSent
        ? response.write(toEvent(errorReply(error, describe).body))
        : sendError(response, error, describe),
    );
  }

  #finish(writeLast: () => void): void {
    this.#isOver = true;
    writeLast();
    this.#response.end();
  }

  #write(event: Buffer, release: () => void, onWritten?: () => void): void {
    if (this.#isClosed) {
      release();
      return;
    }
    this.#record.addTimingHeader(this.#response);
    if (!this.#response.headersSent) this.#response.writeHead(200, HEADERS);
    this.#unwritten.add(release);
    this.#watch.addUnsent(event.length);
    this.#response.write(event, () => {
      this.#unwritten.delete(release);
      release();
      this.#watch.addSent(event.length);
      onWritten?.();
    });
  }
}

function toEvent(value: object): Buffer {
  return Buffer.from(`data: ${JSON.stringify(value)}\n\n`);
}
