/** The ways of writing a request in HTTP/1.1, and of reading its reply. */

import { bytesOf, fromBytes, type Request, type Sample, toFloats, toNumbers, toStrings } from '../workload.js';

/** What a request of the v2 protocol may hold besides its tensors. */
export interface Envelope {
  id?: string;
  model_name?: string;
  parameters?: Record<string, number | boolean>;
}

/** A reply that carries its request's id, on a connection that many requests share. */
export interface TaggedReply {
  id: string;
  /** The values of the first output. An error has none, and nor has the message that only ends a stream. */
  values?: Float32Array;
  error?: string;
  isFinal: boolean;
}

export interface Encoding {
  encode(
    model: string,
    request: Request,
    envelope?: Envelope,
  ): { path: string; headers: Record<string, string>; body: Uint8Array[] };
  /** The values of the output of that name, or by default of the first. */
  decode(head: string, body: Buffer, output?: string): Float32Array;
}

const JSON_TYPE = { 'Content-Type': 'application/json' };
const json = (value: unknown) => Buffer.from(JSON.stringify(value));
const bytesOfAll = (request: Request) => Object.values(request).map(bytesOf);

function decodeV2(head: string, body: Buffer, name?: string): Float32Array {
  const jsonLength = Number(/^inference-header-content-length: (\d+)/im.exec(head)?.[1] ?? body.length);
  let start = jsonLength;
  for (const output of JSON.parse(body.toString('utf8', 0, jsonLength)).outputs) {
    const end = start + (output.parameters?.binary_data_size ?? 0);
    if (name === undefined || output.name === name) return decodeOutput(output, body.subarray(start, end));
    start = end;
  }
  throw new Error(`the reply has no output '${name}'`);
}

export function decodeOutput(
  { datatype, data }: Pick<Sample, 'datatype'> & { data?: number[] },
  binary: Buffer,
): Float32Array {
  return data ? Float32Array.from(data) : toFloats({ datatype, data: fromBytes(datatype, binary) });
}

export const ENCODINGS = {
  'HTTP JSON': {
    encode(model, request, envelope?: Envelope) {
      const inputs = Object.entries(request).map(([name, sample]) => ({ name, ...sample, data: toNumbers(sample) }));
      return { path: `/v2/models/${model}/infer`, headers: JSON_TYPE, body: [json({ ...envelope, inputs })] };
    },
    decode: decodeV2,
  },
  'HTTP binary': {
    encode(model, request, envelope?: Envelope) {
      const inputs = Object.entries(request).map(([name, { data, ...described }]) => ({
        name,
        ...described,
        parameters: { binary_data_size: data.byteLength },
      }));
      const header = json({ ...envelope, inputs, parameters: { ...envelope?.parameters, binary_data_output: true } });
      const headers = { 'Inference-Header-Content-Length': String(header.length) };
      return { path: `/v2/models/${model}/infer`, headers, body: [header, ...bytesOfAll(request)] };
    },
    decode: decodeV2,
  },
  OpenAI: {
    encode: (model, request) => ({
      path: '/v1/embeddings',
      headers: JSON_TYPE,
      body: [json({ model, input: Object.values(request).flatMap(toStrings) })],
    }),
    decode: (_, body) =>
      Float32Array.from(JSON.parse(body.toString()).data.flatMap((item: { embedding: number[] }) => item.embedding)),
  },
  Cohere: {
    encode(model, request) {
      const [documents, [query] = []] = Object.values(request).map(toStrings);
      // Without `raw_scores`, Infinity applies a sigmoid whatever the model's own activation is.
      return { path: '/v1/rerank', headers: JSON_TYPE, body: [json({ model, query, documents, raw_scores: true })] };
    },
    decode(_, body) {
      const results: { index: number; relevance_score: number }[] = JSON.parse(body.toString()).results;
      return Float32Array.from(
        results.sort((a, b) => a.index - b.index),
        (result) => result.relevance_score,
      );
    },
  },
  // The last two are for servers that leave the format to their user, and are the cheapest that each one takes.
  'HTTP raw bytes': {
    encode: (_, request) => ({
      path: '/predict',
      headers: { 'Content-Type': 'application/octet-stream' },
      body: bytesOfAll(request),
    }),
    decode: (_, body) => fromBytes('FP32', body) as Float32Array,
  },
  'HTTP base64 in JSON': {
    encode: (_, request) => ({
      path: '/predict',
      headers: JSON_TYPE,
      body: [json({ input: Buffer.concat(bytesOfAll(request)).toString('base64') })],
    }),
    decode: (_, body) => Float32Array.from(JSON.parse(body.toString()).output),
  },
} satisfies Record<string, Encoding>;
