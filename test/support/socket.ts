/** The WebSocket API as it is on the wire, without Nereid's client. */

import { on, once } from 'node:events';
import { onTestFinished } from 'vitest';
import { type ClientOptions, WebSocket } from 'ws';
import { rowJson } from './repository.js';

export async function openSocket(url: string, options: ClientOptions = {}) {
  const socket = new WebSocket(`${url.replace('http', 'ws')}/v2/ws`, options);
  onTestFinished(() => socket.terminate());
  await once(socket, 'open');
  const messages = on(socket, 'message');
  const closed = new Promise((resolve) => socket.on('close', resolve));
  const send = (message: unknown) =>
    socket.send(typeof message === 'string' || message instanceof Uint8Array ? message : JSON.stringify(message));
  /** The next reply's JSON, with a binary message's tensors as `raw`. */
  const next = async () => {
    const [data, isBinary] = (await messages.next()).value;
    if (!isBinary) return JSON.parse(data);
    const end = 4 + data.readUInt32LE();
    return { ...JSON.parse(data.subarray(4, end)), raw: data.subarray(end) };
  };
  const ask = (message: unknown) => {
    send(message);
    return next();
  };
  return { socket, send, next, ask, closed };
}

export function binaryMessage(json: unknown, ...tensors: Uint8Array[]): Buffer {
  const head = Buffer.from(JSON.stringify(json));
  return Buffer.concat([new Uint8Array(Uint32Array.of(head.length).buffer), head, ...tensors]);
}

export function rowText(id: string, model: string, ...values: number[]) {
  return { id, model_name: model, ...rowJson(...values) };
}
