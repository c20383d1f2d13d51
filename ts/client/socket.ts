import { onAbort } from '../base/abort.js';
import { AbortError, NereidError } from '../base/errors.js';
import { type CopiedInferRequest, decodeOrThrow, encodeRequest, type JsonAndBinaryReply, parseReply } from './codec.js';
import { concat, encoder, prefixed, unprefixed } from './elements.js';
import type { Bytes, WebSocketLike } from './platform.js';
import { markRetryable } from './retry.js';

/** The WebSocket close code for a message that is too large. */
const TOO_LARGE = 1009;

/** An inference call that is waiting for its replies. */
interface PendingCall {
  emit(reply: JsonAndBinaryReply): void;
  end(error?: unknown): void;
  /** Ends the call with an error, and cancels it on the server in case it is still running. */
  fail(error: unknown): void;
}

/** Multiplexes calls on one WebSocket, which the first call opens and the next call reopens if it has closed. */
export class WebSocketTransport {
  readonly #url: string;
  readonly #connect: (url: string) => WebSocketLike;
  readonly #calls = new Map<string, PendingCall>();
  /** The messages that wait for the socket to open, by call id. */
  #unsent: Map<string, string | Bytes> | undefined;
  #socket: WebSocketLike | undefined;
  #lastId = 0;

  constructor(url: string, connect: (url: string) => WebSocketLike) {
    this.#url = url;
    this.#connect = connect;
  }

  infer(
    request: CopiedInferRequest,
    emit: (reply: JsonAndBinaryReply) => void,
    signal: AbortSignal | undefined,
  ): Promise<void> {
    return new Promise((resolve, reject) => {
      // The id on the wire is our own, since callers' ids may repeat.
      const id = String(++this.#lastId);
      const { model: model_name, version: model_version, traceparent } = request;
      const { json, tensors } = encodeRequest(request, { id, model_name, model_version, traceparent });
      const message = tensors.length > 0 ? concat([...prefixed(encoder.encode(json)), ...tensors]) : json;
      const socket = this.#socket ?? this.#open();
      const end = (error?: unknown) => {
        unsubscribe();
        this.#calls.delete(id);
        if (this.#calls.size === 0) socket.keepProcessAlive?.(false);
        if (error) reject(error);
        else resolve();
      };
      const fail = (error: unknown) => {
        if (!this.#unsent?.delete(id)) socket.send(JSON.stringify({ cancel: id }));
        end(error);
      };
      const unsubscribe = onAbort(signal, () => fail(new AbortError(signal?.reason)));
      this.#calls.set(id, { emit, end, fail });
      socket.keepProcessAlive?.(true);
      if (this.#unsent) this.#unsent.set(id, message);
      else socket.send(message);
    });
  }

  close(): void {
    this.#socket?.close();
  }

  #open(): WebSocketLike {
    const socket = this.#connect(this.#url);
    let problem = '';
    this.#socket = socket;
    this.#unsent = new Map();
    socket.binaryType = 'arraybuffer';
    socket.onopen = () => {
      for (const message of this.#unsent?.values() ?? []) socket.send(message);
      this.#unsent = undefined;
      socket.keepProcessAlive?.(this.#calls.size > 0);
    };
    socket.onmessage = ({ data }) => this.#receive(data);
    socket.onerror = ({ message }) => {
      problem = message ?? '';
    };
    socket.onclose = ({ code, reason }) => {
      const wasOpen = !this.#unsent;
      this.#socket = undefined;
      this.#unsent = undefined;
      if (code === TOO_LARGE) problem = 'a message was too large; raise --http-max-input-size';
      // A browser hides why a connection was refused.
      const hint =
        "check that the server runs, that `apiKey` is one of its keys, and that --allow-origin names this page's origin";
      const message = wasOpen
        ? `the WebSocket closed before the answer came: ${reason || problem || `code ${code}`}`
        : `cannot open a WebSocket to ${this.#url}: ${problem || hint}`;
      const error = socket.handshakeError ?? new NereidError('UNAVAILABLE', message);
      this.#failAll(wasOpen || error.code !== 'UNAVAILABLE' ? error : markRetryable(error));
    };
    return socket;
  }

  #receive(data: string | ArrayBuffer): void {
    let call: PendingCall | undefined;
    try {
      const reply =
        typeof data === 'string'
          ? parseReply(data)
          : parseReply(...decodeOrThrow(() => unprefixed(new Uint8Array(data))));
      const { id = '', error, code = 'INTERNAL', retryable, final } = reply.json;
      call = this.#calls.get(id);
      if (error !== undefined) {
        const failure = new NereidError(code, error);
        call?.end(retryable ? markRetryable(failure) : failure);
        return;
      }
      call?.emit(reply);
      if (final) call?.end();
    } catch (error) {
      if (call) call.fail(error);
      // An unreadable reply could belong to any call, so all fail. A reply to a cancelled call is dropped.
      else if ((error as NereidError).cause) this.#failAll(error);
    }
  }

  #failAll(error: unknown): void {
    for (const call of this.#calls.values()) call.end(error);
  }
}
