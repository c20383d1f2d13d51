/** Each way of asking for an inference over HTTP. */

import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { gunzipSync, gzipSync } from 'node:zlib';
import { ENCODINGS, type Encoding, type Envelope } from '../clients/encodings.js';
import { row } from '../synthetic.js';
import { fromBytes } from '../workload.js';
import type { Http } from './http.js';

export interface Call {
  id: string;
  model: string;
  /** The name of the one input, and its one row. */
  input: string;
  x: number[];
  parameters?: Envelope['parameters'];
  signal?: AbortSignal;
}

/** Sends an inference over HTTP in one particular way, and returns the values of each response. */
type HttpTransport = (http: Http, call: Call) => Promise<ArrayLike<number>[]>;

const GZIP = { 'Content-Encoding': 'gzip', 'Accept-Encoding': 'gzip' };

const regionFiles = new Set<string>();
process.on('exit', () => {
  for (const file of regionFiles) rmSync(file);
});

function infer(encoding: Encoding, isZipped = false): HttpTransport {
  return async (http, { id, model, input, x, parameters, signal }) => {
    const { path, headers, body: parts } = encoding.encode(model, row(x, input), { id, parameters });
    const plain = Buffer.concat(parts);
    const { head, body } = isZipped
      ? await http.post(path, gzipSync(plain, { level: 1 }), { headers: { ...headers, ...GZIP }, signal })
      : await http.post(path, plain, { headers, signal });
    return [encoding.decode(head, head.includes('content-encoding: gzip') ? gunzipSync(body) : body)];
  };
}

const generate: HttpTransport = async (http, { model, input, x, signal }) => {
  const { body } = await http.post(`/v2/models/${model}/generate`, JSON.stringify({ [input]: x }), { signal });
  return [JSON.parse(String(body)).y];
};

const events: HttpTransport = async (http, { model, input, x, signal }) => {
  const { body } = await http.post(`/v2/models/${model}/generate_stream`, JSON.stringify({ [input]: x }), { signal });
  return (String(body).match(/(?<=^data: ).*/gm) ?? []).map((event) => {
    const { y, error } = JSON.parse(event);
    if (error) throw new Error(error);
    return y;
  });
};

const predict: HttpTransport = async (http, { model, input, x, signal }) => {
  const instances = [{ [input]: x }];
  const { body } = await http.post(`/v1/models/${model}:predict`, JSON.stringify({ instances }), { signal });
  return JSON.parse(String(body)).predictions;
};

const oldApi: HttpTransport = async (http, { model, input, x, signal }) => {
  const headers = {
    'NV-InferRequest': `batch_size: 1 input { name: "${input}" dims: ${x.length} } output { name: "y" }`,
  };
  const { head, body } = await http.post(`/api/infer/${model}`, bytes(x), { headers, signal });
  const size = Number(/batch_byte_size: (\d+)/.exec(head)?.[1]);
  return [fromBytes('FP32', body.subarray(0, size)) as Float32Array];
};

/** Sends a call through a shared-memory region of its own, which holds its input and then its output. */
const sharedMemory: HttpTransport = async (http, { id, model, input, x, parameters, signal }) => {
  const name = `nereid-soak-${process.pid}-${id}`;
  const size = x.length * Float32Array.BYTES_PER_ELEMENT;
  const file = `/dev/shm/${name}`;
  const route = `/v2/systemsharedmemory/region/${name}`;
  const at = (offset: number) => ({
    shared_memory_region: name,
    shared_memory_offset: offset,
    shared_memory_byte_size: size,
  });
  const inputs = [{ name: input, datatype: 'FP32', shape: [1, x.length], parameters: at(0) }];
  const request = JSON.stringify({ id, parameters, inputs, outputs: [{ name: 'y', parameters: at(size) }] });
  writeFileSync(file, Buffer.concat([bytes(x)], 2 * size), { flag: 'wx' });
  regionFiles.add(file);
  try {
    await http.post(`${route}/register`, JSON.stringify({ key: `/${name}`, byte_size: 2 * size }));
    await http
      .post(`/v2/models/${model}/infer`, request, { signal })
      .finally(() => http.post(`${route}/unregister`, ''));
    return [fromBytes('FP32', readFileSync(file).subarray(size)) as Float32Array];
  } finally {
    rmSync(file);
    regionFiles.delete(file);
  }
};

function bytes(values: number[]): Uint8Array {
  return new Uint8Array(Float32Array.from(values).buffer);
}

export const HTTP_TRANSPORTS = {
  'HTTP JSON': infer(ENCODINGS['HTTP JSON']),
  'HTTP binary': infer(ENCODINGS['HTTP binary']),
  'HTTP gzip': infer(ENCODINGS['HTTP JSON'], true),
  generate,
  'server-sent events': events,
  'v1 predict': predict,
  'old API': oldApi,
  'shared memory': sharedMemory,
};
