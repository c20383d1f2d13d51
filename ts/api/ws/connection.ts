/** One WebSocket: many requests at once, with bounds on what waits in either direction. */

import type { Duplex } from 'node:stream';
import type { WebSocket } from 'ws';
import { invalid, NereidError, QUEUE_FULL } from '../../base/errors.js';
import { ReplyReader } from '../../native/reply-reader.js';
import type { ProtocolService } from '../../service/service.js';
import { SlowReaderGuard } from '../http/stalls.js';
import { type ClientMessage, frameReply, readMessage } from './message.js';
import { ReceiveBufferLimiter } from './receive-meter.js';
import { type OutgoingMessage, SendQueue } from './send-queue.js';

/** Once a connection reaches any of these three limits, further requests wait in its backlog. */
const MAX_RUNNING = 1024;
const MAX_RUNNING_BYTES = 64 << 20;
const MAX_UNSENT_BYTES = 1 << 20;
/** The backlog at which the socket is paused. Below it reading goes on, so that a cancel can overtake the backlog. */
const MAX_BACKLOG_BYTES = 1 << 20;
/** The memory that a waiting message is assumed to use besides its own bytes. */
const OVERHEAD_BYTES = 256;

const GOING_AWAY = 1001;
/** How long a client that has had all its replies gets to return the closing handshake. */
const CLOSE_MS = 1000;

type BackloggedClientMessage = Exclude<ClientMessage, { kind: 'cancel' }> & { size: number };

interface RunningRequest {
  id: string;
  model: string;
  requestId: number;
  /** Whether a decoupled model has begun to stream its responses. */
  isStreaming: boolean;
  size: number;
}

export class Connection {
  readonly closed: Promise<void>;
  readonly #webSocket: WebSocket;
  readonly #socket: Duplex;
  readonly #service: ProtocolService;
  readonly #backlog = new Set<BackloggedClientMessage>();
  readonly #running = new Set<RunningRequest>();
  readonly #receiveMeter: ReceiveBufferLimiter;
  readonly #sendQueue: SendQueue;
  readonly #session: number;
  readonly #callId: string;
  #backlogBytes = 0;
  #runningBytes = 0;
  /** The close frame to send once all replies are written. When it is set, new requests are refused. */
  #closeFrame: { code: number; reason: string } | undefined;
  #isInputDropped = false;
  #closeTimer: NodeJS.Timeout | undefined;
  /** Whether the client has shown any sign of life since the last ping. */
  #isAlive = true;

  constructor(webSocket: WebSocket, socket: Duplex, service: ProtocolService, callId: string) {
    this.#callId = callId;
    this.#webSocket = webSocket;
    this.#socket = socket;
    this.#service = service;
    this.#receiveMeter = new ReceiveBufferLimiter(webSocket, socket, service, (code, reason) =>
      this.#dropInput(code, reason),
    );
    const watch = new SlowReaderGuard(service.engine, {
      blocksOthers: () => this.#blocksOthers(),
      drop: () => this.destroy(),
    });
    this.#sendQueue = new SendQueue(webSocket, watch, this.#onSent);
    this.#session = service.engine.requests.beginSession();
    const pings = setInterval(() => this.#ping(), service.settings.websocketPingSecs * 1000).unref();
    socket.on('data', this.#onData);
    socket.on('drain', () => this.#advance());
    webSocket.on('message', (data: Buffer, isBinary) => this.#receive(data, isBinary));
    // Each ping is answered with a pong, which counts as unsent bytes like any reply.
    webSocket.on('ping', () => this.#advance());
    // `ws` closes the connection after any error, with a code that names the fault.
    webSocket.on('error', () => {});
    this.closed = new Promise((resolve) => webSocket.once('close', () => resolve()));
    void this.closed.then(() => {
      clearInterval(pings);
      clearTimeout(this.#closeTimer);
      this.#cancelAll();
      this.#sendQueue.discard();
      service.engine.requests.endSession(this.#session);
    });
  }

  /** Answers what has come so far, refuses the rest, and closes. */
  drain(): Promise<void> {
    this.#closeFrame ??= { code: GOING_AWAY, reason: 'the server is shutting down' };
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
    else if (this.#closeFrame)
      this.#sendError(message.id, new NereidError('UNAVAILABLE', this.#closeFrame.reason), true);
    else if (this.#running.size + this.#backlog.size >= settings.maxRequestsPerSocket) {
      const problem = `a socket may have ${settings.maxRequestsPerSocket} requests under way`;
      const help = 'retry later, or raise --max-requests-per-socket';
      engine.monitoring.countRefusal('queue_full');
      this.#sendError(
        message.id,
        new NereidError('UNAVAILABLE', `${QUEUE_FULL}: ${problem}`, { reason: 'queue-full', help }),
      );
    } else {
      this.#backlog.add({ ...message, size: data.length + OVERHEAD_BYTES });
      this.#backlogBytes += data.length + OVERHEAD_BYTES;
    }
    this.#advance();
  }

  /** Starts waiting requests within the limits, and pauses, resumes or closes the socket. Call it after any change. */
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
    if (this.#closeFrame && this.#running.size + this.#backlog.size + this.#sendQueue.unsentBytes === 0) {
      webSocket.close(this.#closeFrame.code, this.#closeFrame.reason);
      // Input is no longer parsed, so the client's closing handshake would never be seen.
      if (this.#isInputDropped) this.#socket.end();
      this.#closeTimer = setTimeout(() => this.destroy(), CLOSE_MS);
    }
    this.#receiveMeter.setBacklog(this.#backlogBytes);
  }

  /** Closes once the replies are written. Further input is dropped unparsed, so that it takes no memory. */
  #dropInput(code: number, reason: string): void {
    this.#closeFrame = { code, reason };
    this.#isInputDropped = true;
    this.#socket.removeAllListeners('data').on('data', this.#onData);
    this.#advance();
  }

  readonly #onData = (): void => {
    this.#isAlive = true;
  };

  get #isCongested(): boolean {
    return this.#sendQueue.unsentBytes >= MAX_UNSENT_BYTES;
  }

  #start(message: BackloggedClientMessage): void {
    const { engine } = this.#service;
    if (message.kind === 'fault') {
      engine.monitoring.countRefusal(message.reason);
      this.#sendError(message.id, invalid(message.problem));
      return;
    }
    const { id, to, body, jsonLength, size } = message;
    const requestId = engine.requests.submit(
      { ...to, session: this.#session, callId: this.#callId },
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

  /** Whether this connection is streaming from a model for which another client's request is waiting. */
  #blocksOthers(): boolean {
    const running = [...this.#running];
    const streaming = new Set(running.filter(({ isStreaming }) => isStreaming).map(({ model }) => model));
    const own = (name: string) => running.filter(({ model, isStreaming }) => model === name && !isStreaming).length;
    return [...streaming].some((model) => this.#service.engine.requests.waitingFor(model) > own(model));
  }

  /** Cancels the requests with this id. An unknown id is no error, since it has most likely just been answered. */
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
    // A paused socket would never read the client's closing handshake.
    this.#webSocket.resume();
  }

  #takeFromBacklog(waiting: BackloggedClientMessage): void {
    this.#backlog.delete(waiting);
    this.#backlogBytes -= waiting.size;
  }

  #finish(running: RunningRequest): void {
    this.#running.delete(running);
    this.#runningBytes -= running.size;
  }

  /** Sends an error as a request's last reply. `retryable` tells the client that nothing ran, so it may try again. */
  #sendError(
    id: string | undefined,
    { message, code, reason }: NereidError,
    retryable = reason === 'queue-full',
  ): void {
    const reply = { id, error: message, code, retryable: retryable || undefined, final: true };
    this.#send({ body: new ReplyReader(Buffer.from(JSON.stringify(reply))), binary: false });
  }

  #send(message: OutgoingMessage, onWritten?: () => void): void {
    // The replies of one batch then leave in one write.
    if (!this.#socket.writableCorked) {
      this.#socket.cork();
      process.nextTick(() => this.#socket.uncork());
    }
    this.#sendQueue.send(message, onWritten);
  }

  readonly #onSent = (): void => {
    // While the socket is paused no pong is read, so reading a reply counts as a sign of life.
    this.#isAlive ||= this.#webSocket.isPaused;
    this.#advance();
  };

  #ping(): void {
    // While the socket is paused for a slow model, no pong can be read, and that is not the client's fault.
    const isPausedForModel = this.#webSocket.isPaused && !this.#isCongested;
    if (!this.#isAlive && !isPausedForModel) {
      this.destroy();
      return;
    }
    this.#isAlive = isPausedForModel;
    this.#webSocket.ping();
  }
}
