import { messageOf } from '../../base/errors.js';
import type { Logger } from '../../base/logger.js';
import type { SpanRecord, TraceRecord } from '../../native/addon.js';

const MAX_BATCH = 256;
const MAX_WAITING = 8192;

/** Writes a batch of traces to a file or a collector. Once `closing` aborts, it must not wait to retry. */
export type TraceSink = (traces: TraceRecord[], closing: AbortSignal) => Promise<void>;

/** The times of a span's own execution. An ensemble has none: its steps' spans have them. */
export function ownRun({ spans }: TraceRecord, position: number): SpanRecord['run'] {
  return spans.some(({ parent }) => parent === position) ? undefined : spans[position]?.run;
}

/** A span's timestamps under Triton's names, in order. */
export function timestamps({ start, end }: SpanRecord, run: SpanRecord['run']): [name: string, nanoseconds: bigint][] {
  const during = run && {
    QUEUE_START: run.queueStart,
    COMPUTE_START: run.computeStart,
    COMPUTE_INPUT_END: run.inputEnd,
    COMPUTE_OUTPUT_START: run.outputStart,
    COMPUTE_END: run.computeEnd,
  };
  return Object.entries({ REQUEST_START: start, ...during, REQUEST_END: end });
}

/** Hands traces to a sink in batches. If the sink is slow or down, traces are dropped, and requests never wait. */
export class TraceExporter {
  readonly #sink: TraceSink;
  readonly #delayMs: number;
  readonly #logger: Logger;
  readonly #waiting: TraceRecord[] = [];
  readonly #closing = new AbortController();
  #timer: NodeJS.Timeout | undefined;
  #sending: Promise<void> | undefined;
  #isFailing = false;

  constructor(sink: TraceSink, delayMs: number, logger: Logger) {
    this.#sink = sink;
    this.#delayMs = delayMs;
    this.#logger = logger;
  }

  add(trace: TraceRecord): void {
    if (this.#waiting.length === MAX_WAITING) this.#fail('they come faster than they can be written');
    else if (this.#waiting.push(trace) >= MAX_BATCH) void this.#flush();
    else this.#timer ??= setTimeout(() => this.#flush(), this.#delayMs).unref();
  }

  /** Sends what is waiting, and gives up at the first failure. */
  close(): Promise<void> {
    this.#closing.abort();
    return this.#flush();
  }

  #flush(): Promise<void> {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#sending ??= this.#send().finally(() => {
      this.#sending = undefined;
    });
    return this.#sending;
  }

  async #send(): Promise<void> {
    const { signal } = this.#closing;
    let hasFailed = false;
    while (this.#waiting.length > 0) {
      await this.#sink(this.#waiting.splice(0, MAX_BATCH), signal).catch((error) => {
        hasFailed = true;
        this.#fail(messageOf(error));
        if (signal.aborted) this.#waiting.length = 0;
      });
    }
    this.#isFailing = hasFailed;
  }

  #fail(cause: string): void {
    if (!this.#isFailing) this.#logger.warn(`traces are being lost: ${cause}`);
    this.#isFailing = true;
  }
}
