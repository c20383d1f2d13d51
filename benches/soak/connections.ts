/** One client's connections in every protocol. Every reply is recorded in the ledger. */

import { messageOf } from '../../ts/base/errors.js';
import type { TaggedReply } from '../clients/encodings.js';
import { decodeGrpc, GrpcConnection, prepareGrpc } from '../clients/grpc.js';
import type { Ports } from '../clients/remote.js';
import { SocketConnection } from '../clients/websocket.js';
import { row } from '../synthetic.js';
import { Http } from './http.js';
import { type Call, HTTP_TRANSPORTS } from './http-transports.js';
import type { Ledger } from './ledger.js';

const OTHER_TRANSPORTS = ['WebSocket text', 'WebSocket binary', 'gRPC', 'gRPC stream'] as const;

export type Transport = keyof typeof HTTP_TRANSPORTS | (typeof OTHER_TRANSPORTS)[number];

export const TRANSPORTS = [...Object.keys(HTTP_TRANSPORTS), ...OTHER_TRANSPORTS] as Transport[];

export class ClientConnections {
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
    this.#socket = new SocketConnection(http, this.#onReply, closed('a WebSocket'));
    this.#grpc = new GrpcConnection(grpc);
    this.#writeToStream = this.#grpc.stream(this.#onReply, closed('a gRPC stream'));
  }

  async open(): Promise<void> {
    await Promise.all([this.#socket.open(), this.#grpc.open()]);
  }

  send(transport: Transport, call: Call): void {
    const { id, model, input, x, parameters, signal } = call;
    this.#unfinished.add(id);
    if (this.#isCut) {
      this.#ledger.leave(id);
    } else if (transport === 'WebSocket text' || transport === 'WebSocket binary') {
      this.#socket.send(model, row(x, input), { id, parameters }, transport === 'WebSocket binary');
      signal?.addEventListener('abort', () => this.#socket.cancel(id));
    } else if (transport === 'gRPC stream') {
      const withEnd = { ...parameters, triton_enable_empty_final_response: true };
      this.#writeToStream(prepareGrpc(model, row(x, input), { id, parameters: withEnd }));
    } else {
      void this.#await(call, transport === 'gRPC' ? this.#callGrpc(call) : HTTP_TRANSPORTS[transport](this.http, call));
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
      for (const values of await responses) this.#onReply({ id, values: Float32Array.from(values), isFinal: false });
      this.#onReply({ id, isFinal: true });
    } catch (error) {
      this.#onReply({ id, error: signal?.aborted ? 'CANCELLED' : messageOf(error), isFinal: true });
    }
  }

  readonly #onReply = ({ id, values, error, isFinal }: TaggedReply): void => {
    if (this.#isCut) return;
    if (values) this.#ledger.answer(id, values);
    if (!isFinal) return;
    this.#unfinished.delete(id);
    this.#ledger.end(id, error);
  };
}
