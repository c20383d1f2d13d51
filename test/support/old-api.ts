/** The old API through plain clients, and ONNX models like the examples of its release 19.05. */

import { join } from 'node:path';
import protobuf from 'protobufjs';
import { ELEMENT, onnx } from './onnx.js';
import { ROOT } from './process.js';
import { type Files, model } from './repository.js';

/** OUTPUT0 = INPUT0 + INPUT1 and OUTPUT1 = INPUT0 − INPUT1, on rows of 16 integers or of their digits. */
export function addSub(name: string, type: 'INT32' | 'BYTES' = 'INT32', config = 'max_batch_size: 8'): Files {
  const pair = (side: string) => Object.fromEntries([0, 1].map((n) => [side + n, [type, ['batch', 16]]]));
  const nodes = [
    ['a', 'Cast', ['INPUT0'], { to: ELEMENT.INT32 }],
    ['b', 'Cast', ['INPUT1'], { to: ELEMENT.INT32 }],
    ['sum', 'Add', ['a', 'b']],
    ['difference', 'Sub', ['a', 'b']],
    ['OUTPUT0', 'Cast', ['sum'], { to: ELEMENT[type] }],
    ['OUTPUT1', 'Cast', ['difference'], { to: ELEMENT[type] }],
  ];
  return model(name, onnx({ inputs: pair('INPUT'), outputs: pair('OUTPUT'), nodes }), config);
}

const messages = new protobuf.Root().loadSync(join(ROOT, 'proto/trtis.proto'), { keepCase: true });

export function decodeOld(name: string, bytes: Uint8Array) {
  const type = messages.lookupType(`nvidia.inferenceserver.${name}`);
  return type.toObject(type.decode(bytes), { longs: Number, enums: String });
}

/** A call to a path under /api/. `code` and `message` are those of its `NV-Status`. */
export async function callOld(url: string, path: string, init: RequestInit = {}) {
  const response = await fetch(`${url}/api/${path}`, init);
  const [, code, message] = /^code: (\w+)(?: msg: "(.*)")? server_id/.exec(response.headers.get('nv-status')) ?? [];
  const { status, headers } = response;
  return { status, headers, code, message, body: Buffer.from(await response.arrayBuffer()) };
}

export function inferOld(url: string, path: string, header: string, body: Uint8Array, init: RequestInit = {}) {
  const headers = { 'NV-InferRequest': header, ...init.headers };
  return callOld(url, `infer/${path}`, { ...init, method: 'POST', body, headers });
}
