/** One thread of `threads.ts`. Its first message says that it has started, and the others are `FromThread`. */

import { Socket } from 'node:net';
import { type MessagePort, parentPort, workerData } from 'node:worker_threads';
import { SILENT } from '../logger.js';
import { sampleLoopDelay } from '../metrics/loop-delay.js';
import { Engine } from '../native/engine.js';
import { Service } from '../server/service.js';
import { SocketApi } from '../ws/api.js';
import { HttpApi, OWN_SOCKET } from './api.js';
import { Listener } from './listener.js';

export interface ThreadData {
  engineId: number;
  /** How many it has. The accepting thread counts them in, and this one out. */
  connections: Int32Array;
}

/** A number is a connection's descriptor. */
export type ToThread = number | keyof typeof COMMANDS;

/** An error to log, or the delay of its event loop. */
export type FromThread = string | number;

const [parent, { engineId, connections }] = [parentPort as MessagePort, workerData as ThreadData];
const engine = Engine.attach(engineId);
const service = new Service(engine);
const api = new HttpApi(service, { ...SILENT, error: (text) => parent.postMessage(text) });
const sockets = new SocketApi(service);
const listener = new Listener(
  (request, response) => api.handle(request, response, OWN_SOCKET),
  (request, socket, head) => sockets.upgrade(request, socket, head),
);

const COMMANDS = {
  stopKeepingAlive: () => listener.stopKeepingAlive(),
  drain: () => Promise.all([listener.drain(), sockets.drain()]).then(end),
  abort: () => engine.detach(),
  destroy: end,
};

function end(): void {
  engine.detach();
  listener.destroy();
  sockets.destroy();
  parent.close();
}

parent.on('message', (message: ToThread) => {
  if (typeof message !== 'number') return COMMANDS[message]();
  const socket = new Socket({ fd: message, allowHalfOpen: true });
  listener.adopt(socket.once('close', () => Atomics.sub(connections, 0, 1)));
});
listener.serveAdopted();
parent.postMessage('started');
sampleLoopDelay((seconds) => parent.postMessage(seconds));
