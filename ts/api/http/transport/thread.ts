/** The entry point of an HTTP worker thread. Its first message says that it has started. */

import { type MessagePort, parentPort, workerData } from 'node:worker_threads';
import { SILENT } from '../../../base/logger.js';
import { Engine } from '../../../native/engine.js';
import type { BindAddress } from '../../../service/address.js';
import { ProtocolService } from '../../../service/service.js';
import { sampleLoopDelay } from '../../../telemetry/metrics/loop-delay.js';
import { WebSocketApi } from '../../ws/api.js';
import { type ConnectionSettings, ThreadConnectionPool } from './connections.js';
import { apiHandlers } from './handlers.js';

export interface HttpThreadStartData {
  engineId: number;
  address: BindAddress;
  settings: ConnectionSettings;
  /** The thread's connection count, in shared memory. The accepting thread increments it, and this one decrements it. */
  connections: Int32Array;
}

/** A message to an HTTP thread: a new connection's file descriptor, or a command. */
export type MessageToHttpThread = number | keyof typeof COMMANDS;

/** A message from an HTTP thread: an error to log, or its event loop's delay in seconds. */
export type HttpThreadErrorOrLoopDelay = string | number;

const parent = parentPort as MessagePort;
const { engineId, address, settings, connections: count } = workerData as HttpThreadStartData;
const engine = Engine.attach(engineId);
const service = new ProtocolService(engine);
const sockets = new WebSocketApi(service);
const logger = { ...SILENT, error: (text: string) => parent.postMessage(text) };
const handlers = apiHandlers({ service, sockets, logger }, address);
const connections = new ThreadConnectionPool(handlers, settings, () => Atomics.sub(count, 0, 1));

const COMMANDS = {
  stopKeepingAlive: () => connections.stopKeepingAlive(),
  drain: () => Promise.all([connections.drain(), sockets.drain()]).then(end),
  abort: () => engine.detach(),
  destroy: end,
};

function end(): void {
  engine.detach();
  connections.destroy();
  sockets.destroy();
  parent.close();
}

parent.on('message', (message: MessageToHttpThread) =>
  typeof message === 'number' ? connections.adopt(message) : COMMANDS[message](),
);
parent.postMessage('started');
sampleLoopDelay((seconds) => parent.postMessage(seconds));
