/**
 * The headers that say how to read an inference's body, and the old API's body, which only a loaded model can divide.
 * They go to a server of our own on loopback, whose models return their input.
 */

import assert from 'node:assert/strict';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync, gzipSync, inflateSync } from 'node:zlib';
import { Client } from 'undici';
import { createServer } from '../../../ts/index.js';
import type { Parser, Refusal, Target } from '../../target.js';

const MODELS = { numbers: 'TYPE_INT16', strings: 'TYPE_STRING' };

const INPUT = '{"inputs":[{"name":"x","datatype":"INT16","shape":[1,2],"parameters":{"binary_data_size":4}}]}';

const SEPARATOR = '\n\n';

/** Removes the characters that a header value cannot hold. */
const asSent = (value = ''): string => value.replaceAll(/[^\t -~\x80-\xff]/g, '');

/** Splits the input at its first empty line, into header lines and a body. */
function divide(input: Buffer): [string, Buffer] {
  const [head = ''] = input.toString('latin1').split(SEPARATOR, 1);
  return [head, input.subarray(head.length + SEPARATOR.length)];
}

export async function openInference(folder: string): Promise<Required<Target>> {
  for (const [name, type] of Object.entries(MODELS)) {
    mkdirSync(join(folder, name, '1'), { recursive: true });
    const tensor = (tensorName: string) => `{ name: "${tensorName}" data_type: ${type} dims: -1 }`;
    const config = `backend: "identity" max_batch_size: 4 input ${tensor('x')} output ${tensor('y')}`;
    writeFileSync(join(folder, name, 'config.pbtxt'), config);
  }
  const server = await createServer({ modelRepository: folder });
  const { httpPort } = await server.listen({ httpAddress: '127.0.0.1', httpPort: 0 });
  const client = new Client(`http://127.0.0.1:${httpPort}`);
  const post = async (path: string, named: [string, string | undefined][], body: Buffer) => {
    const headers = named.flatMap(([name, value]) => (value ? [name, asSent(value)] : []));
    const reply = await client.request({ method: 'POST', path, headers, body });
    return { ...reply, bytes: Buffer.from(await reply.body.arrayBuffer()) };
  };

  const old = (model: keyof typeof MODELS, seeds: string[]): Parser => ({
    seeds,
    tokens: ['dims: 0 ', 'batch_size: 4294967295 ', 'input { name: "x" } ', '\x01\0\0\0'],
    async check(input): Promise<Refusal> {
      const [header, body] = divide(input);
      const { statusCode, headers, bytes } = await post(`/api/infer/${model}`, [['NV-InferRequest', header]], body);
      const status = String(headers['nv-status']);
      assert.match(status, statusCode === 200 ? /^code: SUCCESS/ : /^code: (INVALID_ARG|NOT_FOUND)/);
      if (statusCode !== 200) return status.replace(/^.*?"|" server_id.*/g, '');
      if (!asSent(header).includes('cls')) assert.deepEqual(bytes.subarray(0, body.length), body);
      return undefined;
    },
  });

  /** The lines before the body are the values of these headers. */
  const names = ['Inference-Header-Content-Length', 'Accept-Encoding', 'Content-Encoding', 'Content-Type'];
  const current: Parser = {
    seeds: [
      `${INPUT.length}\ndeflate;q=0.5, identity; q=0.1\nidentity\napplication/octet-stream\n\n${INPUT}abcd`,
      Buffer.concat([Buffer.from(`${INPUT.length}\ngzip\ngzip\n\n`), gzipSync(`${INPUT}abcd`)]),
    ],
    async check(input): Promise<Refusal> {
      const [head, body] = divide(input);
      const values = head.split('\n');
      const named = names.map((name, index): [string, string | undefined] => [name, values[index]]);
      const { statusCode, headers, bytes } = await post('/v2/models/numbers/infer', named, body);
      assert.ok(statusCode < 500, bytes.toString());
      const coding = headers['content-encoding'] as 'gzip' | 'deflate' | undefined;
      assert.ok(!coding || asSent(values[1]).toLowerCase().includes(coding));
      const plain = coding ? { gzip: gunzipSync, deflate: inflateSync }[coding](bytes) : bytes;
      const jsonLength = Number(headers['inference-header-content-length'] ?? plain.length);
      const { error, outputs } = JSON.parse(plain.toString('utf8', 0, jsonLength));
      assert.ok(statusCode === 200 ? outputs : error);
      return error;
    },
  };

  return {
    parsers: {
      current,
      oldNumbers: old('numbers', [
        'id: 1 batch_size: 2 input { name: "x" dims: 2 batch_byte_size: 8 } output { name: "y" }\n\nabcdefgh',
        'batch_size: 1 input { name: "x" dims: [2] } output { name: "y" cls { count: 1 } }\n\nabcd',
        'batch_size: 1 input { name: "x" dims: [2] } output { name: "y" c\nls { count: 1 } }\n\nabcd',
      ]),
      oldStrings: old('strings', [
        'batch_size: 1 input { name: "x" dims: 2 batch_byte_size: 9 }\n\n\x01\0\0\0a\0\0\0\0',
      ]),
    },
    async close() {
      await client.close();
      await server.close();
    },
  };
}
