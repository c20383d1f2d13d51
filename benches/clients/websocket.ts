/** Many requests at once on `/v2/ws`. Nereid's own client would hide a reply that nobody waits for. */

import { once } from 'node:events';
import { WebSocket } from 'ws';
import type { Request } from '../workload.js';
import { decodeOutput, ENCODINGS, type Envelope, type TaggedReply } from './encodings.js';

const LENGTH_BYTES = 4;

export class SocketConnection {
  readonly #socket: WebSocket;

  constructor(port: number, onReply: (reply: TaggedReply) => void, onClose: () => void) {
    this.#socket = new WebSocket(`ws://127.0.0.1:${port}/v2/ws`, { perMessageDeflate: false })
      .on('message', (data: Buffer, isBinary) => onReply(decode(data, isBinary)))
      .on('error', () => {})
      .on('close', onClose);
  }

  async open(): Promise<void> {
    await once(this.#socket, 'open');
  }

  send(model: string, request: Request, envelope: Envelope, binary: boolean): void {
    const encoding = ENCODINGS[binary ? 'HTTP binary' : 'HTTP JSON'];
    const parts: Uint8Array[] = encoding.encode(model, request, { ...envelope, model_name: model }).body;
    if (binary) parts.unshift(new Uint8Array(Uint32Array.of(parts[0]?.length ?? 0).buffer));
    this.#socket.send(Buffer.concat(parts), { binary });
  }

  cancel(id: string): void {
    this.#socket.send(JSON.stringify({ cancel: id }));
  }

  close(): void {
    this.#socket.terminate();
  }
}

function decode(data: Buffer, isBinary: boolean): TaggedReply {
  const [start, end] = isBinary ? [LENGTH_BYTES, LENGTH_BYTES + data.readUInt32LE()] : [0, data.length];
  const { id, outputs, error, code, final } = JSON.parse(data.toString('utf8', start, end));
  return {
    id,
    values: outputs?.[0] && decodeOutput(outputs[0], data.subarray(end)),
    error: error && `${code} ${error}`,
    isFinal: final === true,
  };
}
