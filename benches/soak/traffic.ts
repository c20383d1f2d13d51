/** Makes up requests, each with values of its own, and tells the ledger what they should get. */

import { setTimeout } from 'node:timers/promises';
import { pick, type Random } from '../workload.js';
import type { Call } from './http-ways.js';
import type { Expectation, Ledger } from './ledger.js';
import { type Lines, WAYS, type Way } from './lines.js';
import { type Model, THROW } from './repository.js';

/** Sums of such values stay exact in FP32. */
const VALUE_LIMIT = 1 << 16;
const [MOST_IN_BURST, MOST_IN_SEQUENCE] = [8, 4];
const [CANCELLED_ONE_IN, BAD_ONE_IN] = [20, 20];
const MOST_MS_TO_CANCEL = 4;
/** Past this the load waits, so a server that has stalled is not buried. */
const MOST_OPEN = 500;

const STREAMING: Way[] = ['WebSocket text', 'WebSocket binary', 'gRPC stream'];
const WAYS_BY_KIND: Record<NonNullable<Model['kind']>, Way[]> = {
  decoupled: [...STREAMING, 'server-sent events'],
  sequence: [...STREAMING, 'HTTP JSON', 'HTTP binary', 'HTTP gzip', 'gRPC'],
};

export class Traffic {
  readonly #models: readonly Model[];
  readonly #ledger: Ledger;
  readonly #below: Random;
  #serial = 0;

  constructor(models: readonly Model[], ledger: Ledger, below: Random) {
    this.#models = models;
    this.#ledger = ledger;
    this.#below = below;
  }

  /** Sends about `rate` requests a second until `signal` aborts. */
  async flow(lines: Lines, rate: number, signal: AbortSignal): Promise<void> {
    for (let paidFor = this.#serial; !signal.aborted; ) {
      if (this.#ledger.openCount < MOST_OPEN) this.burst(lines, pick(this.#models, this.#below));
      const sent = this.#serial - paidFor;
      paidFor = this.#serial;
      await setTimeout((1000 * sent) / rate);
    }
  }

  /** Several callers at once, so that their protocols, mistakes and cancellations meet in a batch. */
  burst(lines: Lines, model: Model): void {
    const ways = model.kind ? WAYS_BY_KIND[model.kind] : WAYS;
    for (let left = 1 + this.#below(MOST_IN_BURST); left > 0; left--) {
      const way = pick(ways, this.#below);
      if (model.kind === 'sequence') void this.#runSequence(lines, model, ways);
      else if (this.#below(BAD_ONE_IN) === 0) this.#sendBad(lines, way, model);
      else void this.#send(lines, way, model, { ...this.#call(model), ...this.#perhapsCancelled() });
    }
  }

  /** One request, which may be given a first value. Resolves to whether it got its right answer. */
  probe(lines: Lines, model: Model, first?: number): Promise<boolean> {
    const call = this.#call(model);
    return this.#send(lines, 'HTTP binary', model, first === undefined ? call : { ...call, x: call.x.with(0, first) });
  }

  /** Its first two values spell its number, so no two are alike. */
  #call({ name, lengths }: Model): Call {
    const serial = ++this.#serial;
    const rest = Array.from({ length: pick(lengths, this.#below) - 2 }, () => this.#below(VALUE_LIMIT));
    const x = [serial % VALUE_LIMIT, Math.floor(serial / VALUE_LIMIT), ...rest];
    return { id: String(serial), model: name, input: 'x', x };
  }

  #perhapsCancelled(): Pick<Call, 'signal'> {
    return this.#below(CANCELLED_ONE_IN) === 0 ? { signal: AbortSignal.timeout(this.#below(MOST_MS_TO_CANCEL)) } : {};
  }

  #send(lines: Lines, way: Way, model: Model, call: Call, more: Partial<Expectation> = {}): Promise<boolean> {
    const expected = { model: model.name, way, answers: model.answers(call.x), isCancelled: 'signal' in call };
    const isRight = this.#ledger.expect(call.id, { ...expected, ...more });
    lines.send(way, call);
    return isRight;
  }

  #sendBad(lines: Lines, way: Way, model: Model): void {
    const call = this.#call(model);
    const mistakes: [Partial<Call>, RegExp][] = [
      [{ model: `absent${call.id}` }, new RegExp(`unknown model.*absent${call.id}`)],
      [{ input: 'misnamed' }, /misnamed|'x'/],
    ];
    // It fails its whole batch, whose other requests must still be answered.
    if (model.name === 'script') mistakes.push([{ x: call.x.with(0, THROW) }, /told to throw/]);
    const [mistake, refusal] = pick(mistakes, this.#below);
    void this.#send(lines, way, model, { ...call, ...mistake }, { refusal });
  }

  /** Each step may take another protocol. After one that fails the state is unknown, and is left to expire. */
  async #runSequence(lines: Lines, model: Model, ways: Way[]): Promise<void> {
    const [since, steps, id] = [performance.now(), 1 + this.#below(MOST_IN_SEQUENCE), this.#serial + 1];
    let sum: number[] = [];
    for (let step = 1; step <= steps; step++) {
      const parameters = { sequence_id: id, sequence_start: step === 1, sequence_end: step === steps };
      const call = { ...this.#call(model), ...this.#perhapsCancelled(), parameters };
      sum = call.x.map((value, at) => value + (sum[at] ?? 0));
      const isRight = await this.#send(lines, pick(ways, this.#below), model, call, {
        since,
        answers: model.answers(sum),
      });
      if (!isRight || call.signal) return;
    }
  }
}
