/** One WebSocket: many requests at once, with bounds on what waits in either direction. */

import type { Duplex } from 'node:stream';
import type { WebSocket } from 'ws';
import { invalid, NereidError, QUEUE_FULL } from '../../base/errors.js';
import { ReplyReader } from '../../native/reply-reader.js';
import type { Service } from '../../service/service.js';
import { ReaderWatch } from '../http/stalls.js';
import { Incoming } from './incoming.js';
import { frameReply, type Message, readMessage } from './message.js';
import { Outgoing, type OutgoingMessage } from './outgoing.js';

/** Past any of these three, further requests wait in the backlog. */
const MAX_RUNNING = 1024;
const MAX_RUNNING_BYTES = 64 << 20;
const MAX_UNSENT_BYTES = 1 << 20;
/** Past this the socket is not read. Until then it is, so that a cancel can overtake what waits. */
const MAX_BACKLOG_BYTES = 1 << 20;
/** What a message holds besides its own bytes. */
const OVERHEAD_BYTES = 256;

const GOING_AWAY = 1001;
/** How long a peer that has every answer gets to return the closing handshake. */
const CLOSE_MS = 1000;

type Waiting = Exclude<Message, { kind: 'cancel' }> & { size: number };

interface Running {
  id: string;
  model: string;
  requestId: number;
  /** Whether a decoupled model has begun to answer it. */
  isStreaming: boolean;
  size: number;
}

export class Connection {
  readonly closed: Promise<void>;
  readonly #webSocket: WebSocket;
  readonly #socket: Duplex;
  readonly #service: Service;
  readonly #backlog = new Set<Waiting>();
  readonly #running = new Set<Running>();
  readonly #incoming: Incoming;
  readonly #outgoing: Outgoing;
  readonly #session: number;
  #backlogBytes = 0;
  #runningBytes = 0;
  /** Set once it takes no more requests, and closes after their answers. */
  #farewell: { code: number; reason: string } | undefined;
  #isCut = false;
  #closeTimer: NodeJS.Timeout | undefined;
  /** Whether the peer has shown life since the last ping. */
  #isAlive = true;

  constructor(webSocket: WebSocket, socket: Duplex, service: Service) {
    this.#webSocket = webSocket;
    this.#socket = socket;
    this.#service = service;
    this.#incoming = new Incoming(webSocket, socket, service, (code, reason) => this.#cut(code, reason));
    const watch = new ReaderWatch(service.engine, {
      blocksOthers: () => this.#blocksOthers(),
      drop: () => this.destroy(),
    });
    this.#outgoing = new Outgoing(webSocket, watch, this.#onSent);
    this.#session = service.engine.requests.beginSession();
    const pings = setInterval(() => this.#ping(), service.settings.websocketPingSecs * 1000).unref();
    socket.on('data', this.#onData);
    socket.on('drain', () => this.#advance());
    webSocket.on('message', (data: Buffer, isBinary) => this.#receive(data, isBinary));
    // Each is answered with a pong, which counts towards the bound like any reply.
    webSocket.on('ping', () => this.#advance());
    // `ws` closes the connection after each, with a code that names the fault.
    webSocket.on('error', () => {});
    this.closed = new Promise((resolve) => webSocket.once('close', () => resolve()));
    void this.closed.then(() => {
      clearInterval(pings);
      clearTimeout(this.#closeTimer);
      this.#cancelAll();
      this.#outgoing.discard();
      service.engine.requests.endSession(this.#session);
    });
  }

  /** Answers what has come so far, refuses the rest, and closes. */
  drain(): Promise<void> {
    this.#farewell ??= { code: GOING_AWAY, reason: 'the server is shutting down' };
    this.#advance();
    return this.closed;
  }

  destroy(): void {
    this.#webSocket.terminate();
  }

  #receive(data: Buffer, isBinary: boolean): void {
    const { engine, settings } = this.#service;
    const message = readMessage(data, isBinary, settings);
    if (message.kind === 'cancel') this.#cancel(message.id);
    else if (this.#farewell) this.#sendError(message.id, new NereidError('UNAVAILABLE', this.#farewell.reason), true);
    else if (this.#running.size + this.#backlog.size >= settings.maxRequestsPerSocket) {
      const problem = `a socket may have ${settings.maxRequestsPerSocket} requests under way`;
      const fix = 'retry later, or raise --max-requests-per-socket';
      engine.monitoring.countRefusal('queue_full');
      this.#sendError(message.id, new NereidError('UNAVAILABLE', `${QUEUE_FULL}: ${problem}; ${fix}`));
    } else {
      this.#backlog.add({ ...message, size: data.length + OVERHEAD_BYTES });
      this.#backlogBytes += data.length + OVERHEAD_BYTES;
    }
    this.#advance();
  }

  /** Call it after any change. It starts what there is room for, and decides whether to read on. */
  #advance(): void {
    const webSocket = this.#webSocket;
    if (webSocket.readyState !== webSocket.OPEN) {
      this.#cancelAll();
      return;
    }
    for (const waiting of this.#backlog) {
      if (this.#isCongested || this.#running.size >= MAX_RUNNING || this.#runningBytes >= MAX_RUNNING_BYTES) break;
      this.#takeFromBacklog(waiting);
      this.#start(waiting);
    }
    const isFull = this.#isCongested || this.#backlogBytes >= MAX_BACKLOG_BYTES;
    if (isFull && !webSocket.isPaused) webSocket.pause();
    if (!isFull && webSocket.isPaused) webSocket.resume();
    if (this.#farewell && this.#running.size + this.#backlog.size + this.#outgoing.unsentBytes === 0) {
      webSocket.close(this.#farewell.code, this.#farewell.reason);
      // The peer's closing handshake would not be read.
      if (this.#isCut) this.#socket.end();
      this.#closeTimer = setTimeout(() => this.destroy(), CLOSE_MS);
    }
    this.#incoming.setBacklog(this.#backlogBytes);
  }

  /** What the peer still sends is dropped unparsed, so that it takes no memory. */
  #cut(code: number, reason: string): void {
    this.#farewell = { code, reason };
    this.#isCut = true;
    this.#socket.removeAllListeners('data').on('data', this.#onData);
    this.#advance();
  }

  readonly #onData = (): void => {
    this.#isAlive = true;
  };

  get #isCongested(): boolean {
    return this.#outgoing.unsentBytes >= MAX_UNSENT_BYTES;
  }

  #start(message: Waiting): void {
    const { engine } = this.#service;
    if (message.kind === 'fault') {
      engine.monitoring.countRefusal(message.reason);
      this.#sendError(message.id, invalid(message.problem));
      return;
    }
    const { id, to, body, jsonLength, size } = message;
    const requestId = engine.requests.submit(
      { ...to, session: this.#session },
      body,
      jsonLength,
      (error, reply) => {
        this.#finish(running);
        if (error) this.#sendError(id, error);
        else this.#send(frameReply(reply));
        this.#advance();
      },
      (part) => {
        running.isStreaming = true;
        this.#send(frameReply(part), () => engine.requests.acknowledge(requestId));
      },
    );
    const running = { id, model: to.model, size, requestId, isStreaming: false };
    this.#running.add(running);
    this.#runningBytes += size;
  }

  /** Whether it has a stream from a model for which another caller's request waits. */
  #blocksOthers(): boolean {
    const running = [...this.#running];
    const streaming = new Set(running.filter(({ isStreaming }) => isStreaming).map(({ model }) => model));
    const own = (name: string) => running.filter(({ model, isStreaming }) => model === name && !isStreaming).length;
    return [...streaming].some((model) => this.#service.engine.requests.waitingFor(model) > own(model));
  }

  /** An id that is unknown has most likely just been answered, so it is no error. */
  #cancel(id: string): void {
    const answer = () => this.#sendError(id, new NereidError('CANCELLED', 'the request was cancelled'));
    for (const running of this.#running) {
      if (running.id !== id) continue;
      this.#finish(running);
      this.#service.engine.requests.cancel(running.requestId);
      answer();
    }
    for (const waiting of this.#backlog) {
      if (waiting.id !== id) continue;
      this.#takeFromBacklog(waiting);
      answer();
    }
  }

  #cancelAll(): void {
    for (const { requestId } of this.#running) this.#service.engine.requests.cancel(requestId);
    this.#running.clear();
    this.#backlog.clear();
    // Or the peer's closing handshake would never be read.
    this.#webSocket.resume();
  }

  #takeFromBacklog(waiting: Waiting): void {
    this.#backlog.delete(waiting);
    this.#backlogBytes -= waiting.size;
  }

  #finish(running: Running): void {
    this.#running.delete(running);
    this.#runningBytes -= running.size;
  }

  /** `retryable` says that nothing ran, and that another try may fare better. An ensemble's error starts otherwise. */
  #sendError(id: string | undefined, { message, code }: NereidError, retryable = message.startsWith(QUEUE_FULL)): void {
    const reply = { id, error: message, code, retryable: retryable || undefined, final: true };
    this.#send({ body: new ReplyReader(Buffer.from(JSON.stringify(reply))), binary: false });
  }

  #send(message: OutgoingMessage, onWritten?: () => void): void {
    // The replies of one batch then leave in one write.
    if (!this.#socket.writableCorked) {
      this.#socket.cork();
      process.nextTick(() => this.#socket.uncork());
    }
    this.#outgoing.send(message, onWritten);
  }

  readonly #onSent = (): void => {
    // A paused socket's pongs go unread, so taking replies is its sign of life.
    this.#isAlive ||= this.#webSocket.isPaused;
    this.#advance();
  };

  #ping(): void {
    // While it is the model that holds things up, the peer cannot be heard, and is not to blame.
    const isUnheard = this.#webSocket.isPaused && !this.#isCongested;
    if (!this.#isAlive && !isUnheard) {
      this.destroy();
      return;
    }
    this.#isAlive = isUnheard;
    this.#webSocket.ping();
  }
}
