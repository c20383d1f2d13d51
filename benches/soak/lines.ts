/** One client's connections in every protocol. All that they hear goes to the ledger. */

import { messageOf } from '../../ts/base/errors.js';
import type { TaggedReply } from '../clients/encodings.js';
import { decodeGrpc, GrpcConnection, prepareGrpc } from '../clients/grpc.js';
import type { Ports } from '../clients/remote.js';
import { SocketConnection } from '../clients/websocket.js';
import { row } from '../synthetic.js';
import { Http } from './http.js';
import { type Call, HTTP_WAYS } from './http-ways.js';
import type { Ledger } from './ledger.js';

const OTHER_WAYS = ['WebSocket text', 'WebSocket binary', 'gRPC', 'gRPC stream'] as const;

export type Way = keyof typeof HTTP_WAYS | (typeof OTHER_WAYS)[number];

export const WAYS = [...Object.keys(HTTP_WAYS), ...OTHER_WAYS] as Way[];

export class Lines {
  readonly http: Http;
  readonly #ledger: Ledger;
  readonly #socket: SocketConnection;
  readonly #grpc: GrpcConnection;
  readonly #writeToStream: (message: Buffer) => void;
  readonly #unfinished = new Set<string>();
  #isCut = false;

  constructor({ http, grpc }: Ports, ledger: Ledger) {
    const closed = (what: string) => () => {
      if (!this.#isCut) ledger.report('unexplained', `the server closed ${what}`);
    };
    this.#ledger = ledger;
    this.http = new Http(http);
    this.#socket = new SocketConnection(http, this.#hear, closed('a WebSocket'));
    this.#grpc = new GrpcConnection(grpc);
    this.#writeToStream = this.#grpc.stream(this.#hear, closed('a gRPC stream'));
  }

  async open(): Promise<void> {
    await Promise.all([this.#socket.open(), this.#grpc.open()]);
  }

  send(way: Way, call: Call): void {
    const { id, model, input, x, parameters, signal } = call;
    this.#unfinished.add(id);
    if (this.#isCut) {
      this.#ledger.leave(id);
    } else if (way === 'WebSocket text' || way === 'WebSocket binary') {
      this.#socket.send(model, row(x, input), { id, parameters }, way === 'WebSocket binary');
      signal?.addEventListener('abort', () => this.#socket.cancel(id));
    } else if (way === 'gRPC stream') {
      const withEnd = { ...parameters, triton_enable_empty_final_response: true };
      this.#writeToStream(prepareGrpc(model, row(x, input), { id, parameters: withEnd }));
    } else {
      void this.#await(call, way === 'gRPC' ? this.#callGrpc(call) : HTTP_WAYS[way](this.http, call));
    }
  }

  /** Drops every connection, with whatever is in flight. */
  cut(): void {
    this.#isCut = true;
    this.http.close();
    this.#socket.close();
    this.#grpc.close();
    for (const id of this.#unfinished) this.#ledger.leave(id);
  }

  async #callGrpc({ id, model, input, x, parameters, signal }: Call): Promise<Float32Array[]> {
    const chunks = await this.#grpc.send(prepareGrpc(model, row(x, input), { id, parameters }), true, { signal });
    return [decodeGrpc(Buffer.concat(chunks))];
  }

  async #await({ id, signal }: Call, responses: Promise<ArrayLike<number>[]>): Promise<void> {
    try {
      for (const values of await responses) this.#hear({ id, values: Float32Array.from(values), isFinal: false });
      this.#hear({ id, isFinal: true });
    } catch (error) {
      this.#hear({ id, error: signal?.aborted ? 'CANCELLED' : messageOf(error), isFinal: true });
    }
  }

  readonly #hear = ({ id, values, error, isFinal }: TaggedReply): void => {
    if (this.#isCut) return;
    if (values) this.#ledger.answer(id, values);
    if (!isFinal) return;
    this.#unfinished.delete(id);
    this.#ledger.end(id, error);
  };
}
