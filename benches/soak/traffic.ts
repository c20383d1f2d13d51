/** Makes up requests, each with values of its own, and tells the ledger what they should get. */

import { setTimeout } from 'node:timers/promises';
import { pick, type Random } from '../workload.js';
import { type ClientConnections, TRANSPORTS, type Transport } from './connections.js';
import type { Call } from './http-transports.js';
import type { Expectation, Ledger } from './ledger.js';
import { type Model, THROW } from './repository.js';

/** The bound on input values, below which their sums stay exact in FP32. */
const VALUE_LIMIT = 1 << 16;
const MOST_IN_BURST = 8;
const MOST_IN_SEQUENCE = 4;
const CANCELLED_ONE_IN = 20;
const BAD_ONE_IN = 20;
const MOST_MS_TO_CANCEL = 4;
/** The most requests in flight. Past this the load pauses, so that it does not pile up on a stalled server. */
const MOST_OPEN = 500;

const STREAMING: Transport[] = ['WebSocket text', 'WebSocket binary', 'gRPC stream'];
const TRANSPORTS_BY_KIND: Record<NonNullable<Model['kind']>, Transport[]> = {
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
  async flow(connections: ClientConnections, rate: number, signal: AbortSignal): Promise<void> {
    for (let paidFor = this.#serial; !signal.aborted; ) {
      if (this.#ledger.openCount < MOST_OPEN) this.burst(connections, pick(this.#models, this.#below));
      const sent = this.#serial - paidFor;
      paidFor = this.#serial;
      await setTimeout((1000 * sent) / rate);
    }
  }

  /** Sends several requests at once, so that different protocols, invalid inputs and cancellations share a batch. */
  burst(connections: ClientConnections, model: Model): void {
    const transports = model.kind ? TRANSPORTS_BY_KIND[model.kind] : TRANSPORTS;
    for (let left = 1 + this.#below(MOST_IN_BURST); left > 0; left--) {
      const transport = pick(transports, this.#below);
      if (model.kind === 'sequence') void this.#runSequence(connections, model, transports);
      else if (this.#below(BAD_ONE_IN) === 0) this.#sendBad(connections, transport, model);
      else void this.#send(connections, transport, model, { ...this.#call(model), ...this.#perhapsCancelled() });
    }
  }

  /** Sends one request, whose first value may be given. Resolves to whether it got its right answer. */
  probe(connections: ClientConnections, model: Model, first?: number): Promise<boolean> {
    const call = this.#call(model);
    return this.#send(
      connections,
      'HTTP binary',
      model,
      first === undefined ? call : { ...call, x: call.x.with(0, first) },
    );
  }

  /** Makes a request whose first two values encode its serial number, so that no two are alike. */
  #call({ name, lengths }: Model): Call {
    const serial = ++this.#serial;
    const rest = Array.from({ length: pick(lengths, this.#below) - 2 }, () => this.#below(VALUE_LIMIT));
    const x = [serial % VALUE_LIMIT, Math.floor(serial / VALUE_LIMIT), ...rest];
    return { id: String(serial), model: name, input: 'x', x };
  }

  #perhapsCancelled(): Pick<Call, 'signal'> {
    return this.#below(CANCELLED_ONE_IN) === 0 ? { signal: AbortSignal.timeout(this.#below(MOST_MS_TO_CANCEL)) } : {};
  }

  #send(
    connections: ClientConnections,
    transport: Transport,
    model: Model,
    call: Call,
    more: Partial<Expectation> = {},
  ): Promise<boolean> {
    const expected = { model: model.name, transport, answers: model.answers(call.x), isCancelled: 'signal' in call };
    const isRight = this.#ledger.expect(call.id, { ...expected, ...more });
    connections.send(transport, call);
    return isRight;
  }

  #sendBad(connections: ClientConnections, transport: Transport, model: Model): void {
    const call = this.#call(model);
    const mistakes: [Partial<Call>, RegExp][] = [
      [{ model: `absent${call.id}` }, new RegExp(`unknown model.*absent${call.id}`)],
      [{ input: 'misnamed' }, /misnamed|'x'/],
    ];
    // It fails its whole batch, whose other requests must still be answered.
    if (model.name === 'script') mistakes.push([{ x: call.x.with(0, THROW) }, /told to throw/]);
    const [mistake, refusal] = pick(mistakes, this.#below);
    void this.#send(connections, transport, model, { ...call, ...mistake }, { refusal });
  }

  /** Runs a sequence, each step of which may use another protocol. After a failed step it is left to expire. */
  async #runSequence(connections: ClientConnections, model: Model, transports: Transport[]): Promise<void> {
    const since = performance.now();
    const steps = 1 + this.#below(MOST_IN_SEQUENCE);
    const id = this.#serial + 1;
    let sum: number[] = [];
    for (let step = 1; step <= steps; step++) {
      const parameters = { sequence_id: id, sequence_start: step === 1, sequence_end: step === steps };
      const call = { ...this.#call(model), ...this.#perhapsCancelled(), parameters };
      sum = call.x.map((value, at) => value + (sum[at] ?? 0));
      const isRight = await this.#send(connections, pick(transports, this.#below), model, call, {
        since,
        answers: model.answers(sum),
      });
      if (!isRight || call.signal) return;
    }
  }
}
