/** Accepts WebSocket connections, and ends them with the server. */

import { type IncomingMessage, STATUS_CODES } from 'node:http';
import type { Duplex } from 'node:stream';
import type { WebSocketServer } from 'ws';
import { require } from '../../base/package.js';
import { checkRestrictions } from '../../options/restrictions.js';
import { PLAIN_PROTOCOL } from '../../protocol/subprotocols.js';
import type { AccessPolicy } from '../../service/policy.js';
import type { ProtocolService } from '../../service/service.js';
import { chooseCallId, REQUEST_ID } from '../http/call-record.js';
import type { HttpRequest } from '../http/messages.js';
import { STATUS_HEADERS } from '../http/reply.js';
import { Connection } from './connection.js';

export const SOCKET_PATH = '/v2/ws';

/** The id of each request that is being upgraded, for the headers that `ws` writes. */
const HANDSHAKE_IDS = new WeakMap<object, string>();

export class WebSocketApi {
  readonly #service: ProtocolService;
  readonly #connections = new Set<Connection>();
  #server: WebSocketServer | undefined;
  #isDraining = false;

  constructor(service: ProtocolService) {
    this.#service = service;
  }

  /** Accepts or refuses an upgrade request. `policy` is that of the port or the app that it came to. */
  upgrade(policy: AccessPolicy, request: HttpRequest, socket: Duplex, head: Buffer, next?: () => void): void {
    const { engine, settings, keys } = this.#service;
    const path = request.url?.split('?')[0];
    const isOurs = path === SOCKET_PATH;
    const problem =
      policy.checkHost(request.headers) ??
      policy.checkOrigin(request.headers) ??
      checkRestrictions(settings.httpRestrictedApi, 'inference', request.headers);
    const refusal = problem ? { status: 403, problem } : keys.check('inference', request.headers);
    const id = chooseCallId(request.headers);
    const log = (status: number, error?: string) => {
      const call = { id, call: `GET ${path}`, status: String(status), totalMs: 0, error };
      if (engine.monitoring.logsRequests()) engine.monitoring.logHttpCall(call);
    };
    const refuse = (status: number, error: string) => {
      log(status, error);
      sendRefusal(socket, id, status, error);
    };
    if (!isOurs && next) next();
    else if (!isOurs) refuse(404, `Not Found; the WebSocket is at ${SOCKET_PATH}`);
    else if (this.#isDraining) refuse(503, 'the server is shutting down');
    else if (refusal) {
      engine.monitoring.countRefusal('forbidden');
      refuse(refusal.status, refusal.problem);
    } else {
      this.#server ??= createWebSocketServer(settings.httpMaxInputSize);
      HANDSHAKE_IDS.set(request, id);
      // The cast is safe: `ws` reads only members that `HttpRequest` has.
      this.#server.handleUpgrade(request as IncomingMessage, socket, head, (webSocket) => {
        log(101);
        const connection = new Connection(webSocket, socket, this.#service, id);
        this.#connections.add(connection);
        void connection.closed.then(() => this.#connections.delete(connection));
      });
    }
  }

  async drain(): Promise<void> {
    this.#isDraining = true;
    await Promise.all([...this.#connections].map((connection) => connection.drain()));
  }

  destroy(): void {
    for (const connection of this.#connections) connection.destroy();
  }
}

function createWebSocketServer(maxInputSize: number): WebSocketServer {
  // Loaded late, since many servers never see a WebSocket.
  const ws: { WebSocketServer: typeof WebSocketServer } = require('ws');
  return new ws.WebSocketServer({
    noServer: true,
    clientTracking: false,
    handleProtocols: (offered) => offered.has(PLAIN_PROTOCOL) && PLAIN_PROTOCOL,
    // Beyond this `ws` closes the connection. Below it, a message over the limit fails only itself.
    maxPayload: Math.min(Math.max(2 * maxInputSize, 1 << 20), 2 ** 31 - 1),
    // The JSON reader checks UTF-8 too, and its error gives the position.
    skipUTF8Validation: true,
  }).on('headers', (lines, request) => lines.push(`${REQUEST_ID}: ${HANDSHAKE_IDS.get(request)}`));
}

function sendRefusal(socket: Duplex, id: string, status: number, error: string): void {
  const body = JSON.stringify({ error });
  const fields = {
    [REQUEST_ID]: id,
    Connection: 'close',
    'Content-Type': 'application/json',
    'Content-Length': Buffer.byteLength(body),
    ...STATUS_HEADERS[status],
  };
  const headers = Object.entries(fields).map(([name, value]) => `${name}: ${value}\r\n`);
  socket.on('error', () => {});
  socket.end(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\n${headers.join('')}\r\n${body}`, () => socket.destroy());
}
