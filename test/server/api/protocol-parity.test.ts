/** One request means the same through every way in. Expected values are the models' arithmetic, done by hand. */

import { createClient } from 'nereid-server/client';
import { expect, onTestFinished, test } from 'vitest';
import { grpcClient } from '../../support/grpc.js';
import { decodeOld, inferOld } from '../../support/old-api.js';
import { LOOKUP, scale } from '../../support/onnx.js';
import { echo, model, serve } from '../../support/repository.js';
import { binaryMessage, openSocket } from '../../support/socket.js';

const ARRAYS = {
  BOOL: Uint8Array,
  UINT8: Uint8Array,
  UINT16: Uint16Array,
  UINT32: Uint32Array,
  UINT64: BigUint64Array,
  INT8: Int8Array,
  INT16: Int16Array,
  INT32: Int32Array,
  INT64: BigInt64Array,
  FP32: Float32Array,
  FP64: Float64Array,
};

const EXTREMES = {
  BOOL: [1, 0],
  UINT8: [0, 255],
  UINT16: [0, 65535],
  UINT32: [0, 2 ** 32 - 1],
  UINT64: [0n, 2n ** 64n - 1n],
  INT8: [-128, 127],
  INT16: [-32768, 32767],
  INT32: [-(2 ** 31), 2 ** 31 - 1],
  INT64: [-(2n ** 63n), 2n ** 63n - 1n],
  FP32: [Math.fround(0.1), -(2 ** -149)],
  FP64: [0.1, Number.MAX_VALUE],
  BYTES: ['', 'é"\n😀'],
};

const FILES = Object.assign(
  model('triple', scale(3), 'max_batch_size: 2'),
  model('lookup', LOOKUP),
  ...Object.keys(EXTREMES).map((type) => echo(type, { type })),
);

const x = (datatype, shape, data, name = 'x') => ({ name, datatype, shape, data });
const y = (datatype, shape, data) => ({ tensor: { datatype, shape, data } });
const failure = (code, text) => ({ code, message: expect.stringContaining(text) });
const pair = x('FP32', [1, 2], [1, 2]);

const CASES = [
  ...Object.entries(EXTREMES).map(([type, data]) => [type, { model: type, x: x(type, [2], data) }, y(type, [2], data)]),
  ['two rows', { model: 'triple', x: x('FP32', [2, 2], [1, 2, 3, 4]) }, y('FP32', [2, 2], [3, 6, 9, 12])],
  ['a version', { model: 'triple', version: '1', x: pair }, y('FP32', [1, 2], [3, 6])],
  ['no elements', { model: 'FP32', x: x('FP32', [0], []) }, y('FP32', [0], [])],
  ['classes', { model: 'triple', x: pair, classes: 1 }, y('BYTES', [1, 1], ['6.000000:1'])],
  ['an unknown model', { model: 'absent', x: pair }, failure('NOT_FOUND', "unknown model: 'absent'")],
  ['an unknown version', { model: 'triple', version: '7', x: pair }, failure('NOT_FOUND', 'version 7')],
  ['an unknown input', { model: 'triple', x: { ...pair, name: 'z' } }, failure('INVALID_ARG', "'z'")],
  ['an unknown output', { model: 'triple', x: pair, output: 'z' }, failure('INVALID_ARG', "'z'")],
  ['a wrong type', { model: 'triple', x: x('FP64', [1, 2], [1, 2]) }, failure('INVALID_ARG', "data-type is 'FP64'")],
  ['a wrong shape', { model: 'triple', x: x('FP32', [1, 3], [1, 2, 3]) }, failure('INVALID_ARG', 'unexpected shape')],
  [
    'too many rows',
    { model: 'triple', x: x('FP32', [3, 2], [1, 2, 3, 4, 5, 6]) },
    failure('INVALID_ARG', 'batch-size must be <= 2'),
  ],
  [
    'a model that fails',
    { model: 'lookup', x: x('INT64', [1, 1], [7n]) },
    failure('INVALID_ARG', 'out of data bounds'),
  ],
];

function toBytes({ datatype, data }): Buffer {
  if (datatype !== 'BYTES') return Buffer.from(ARRAYS[datatype].from(data).buffer);
  const sized = (text) => [Buffer.from(Uint32Array.of(Buffer.byteLength(text)).buffer), Buffer.from(text)];
  return Buffer.concat(data.flatMap(sized));
}

function fromBytes({ datatype, shape }, bytes: Buffer) {
  if (datatype !== 'BYTES') return y(datatype, shape, [...new ARRAYS[datatype](new Uint8Array(bytes).buffer)]);
  const data = [];
  for (let at = 0; at < bytes.length; at += 4 + bytes.readUInt32LE(at))
    data.push(bytes.toString('utf8', at + 4, at + 4 + bytes.readUInt32LE(at)));
  return y(datatype, shape, data);
}

/** The v2 request, with its tensor in the JSON or after it. */
function v2({ x: input, output = 'y', classes }, isBinary: boolean) {
  const { data, ...described } = input;
  const values = data.map((value) => (input.datatype === 'BOOL' ? Boolean(value) : value));
  return {
    inputs: [
      { ...described, ...(isBinary ? { parameters: { binary_data_size: toBytes(input).length } } : { data: values }) },
    ],
    outputs: [{ name: output, parameters: { binary_data: isBinary, classification: classes } }],
  };
}

/** JSON in which 64-bit integers keep every digit. */
const print = (json) =>
  JSON.stringify(json, (_, value) => (typeof value === 'bigint' ? `#${value}` : value)).replace(/"#(-?\d+)"/g, '$1');
const parse = (text: string) => JSON.parse(text.replace(/(?<=[[,])-?\d{16,20}(?=[,\]])/g, '"$&"'));

function fromJson({ datatype, shape, data }) {
  const convert = datatype === 'BYTES' ? String : datatype.endsWith('INT64') ? BigInt : Number;
  return y(datatype, shape, datatype === 'FP32' ? data.map(Math.fround) : data.map(convert));
}

const HTTP_CODES = { 400: 'INVALID_ARG', 404: 'NOT_FOUND', 500: 'INTERNAL' };

function overHttp(url: string, isBinary: boolean) {
  return async (request) => {
    const head = Buffer.from(print(v2(request, isBinary)));
    const version = request.version ? `/versions/${request.version}` : '';
    const response = await fetch(`${url}/v2/models/${request.model}${version}/infer`, {
      method: 'POST',
      body: isBinary ? Buffer.concat([head, toBytes(request.x)]) : head,
      headers: isBinary ? { 'inference-header-content-length': `${head.length}` } : {},
    });
    const body = Buffer.from(await response.arrayBuffer());
    const end = Number(response.headers.get('inference-header-content-length') ?? body.length);
    const { error, outputs } = parse(body.toString('utf8', 0, end));
    if (error) return { code: HTTP_CODES[response.status], message: error };
    return isBinary ? fromBytes(outputs[0], body.subarray(end)) : fromJson(outputs[0]);
  };
}

function overSocket(url: string, isBinary: boolean) {
  return async (request) => {
    const { socket, ask } = await openSocket(url);
    const text = new Promise((resolve) => socket.once('message', resolve));
    const json = { id: 'a', model_name: request.model, model_version: request.version, ...v2(request, isBinary) };
    const { error, code, outputs, raw } = await ask(isBinary ? binaryMessage(json, toBytes(request.x)) : print(json));
    if (error) return { code, message: error };
    return isBinary ? fromBytes(outputs[0], raw) : fromJson(parse(String(await text)).outputs[0]);
  };
}

function contentsOf({ datatype, data }) {
  if (datatype === 'BYTES') return { bytes_contents: data.map((text) => Buffer.from(text)) };
  const field = `${datatype.toLowerCase().replace(/int(8|16|32)/, 'int')}_contents`;
  return { [field]: data.map((value) => (typeof value === 'bigint' ? String(value) : value)) };
}

function overGrpc(address: string, isRaw: boolean) {
  return ({ model: model_name, version: model_version, x: input, output = 'y', classes }) =>
    grpcClient(address)
      .call('ModelInfer', {
        model_name,
        model_version,
        inputs: [{ ...input, ...(!isRaw && { contents: contentsOf(input) }) }],
        outputs: [{ name: output, parameters: classes && { classification: { int64_param: classes } } }],
        raw_input_contents: isRaw ? [toBytes(input)] : [],
      })
      .then(
        (reply) => fromBytes(reply.outputs[0], reply.raw_output_contents[0]),
        ({ code, message }) => ({ code: code.replace('ARGUMENT', 'ARG'), message }),
      );
}

/** The old API names no types, and keeps the batch apart from the dims. Only the identity models do not batch. */
function oldHeader({ model: name, x: input, output = 'y' }) {
  const [batch_size, ...dims] = name in EXTREMES ? [1, ...input.shape] : input.shape;
  return {
    batch_size,
    input: [{ name: input.name, dims, batch_byte_size: toBytes(input).length }],
    output: [{ name: output }],
  };
}

function fromOld(request, { batch_size, output: [{ raw }] }, bytes: Buffer) {
  const [datatype, shape] = request.model in EXTREMES ? [request.model, raw.dims] : ['FP32', [batch_size, ...raw.dims]];
  return fromBytes({ datatype, shape }, bytes);
}

function overOldHttp(url: string) {
  return async (request) => {
    const text = JSON.stringify(oldHeader(request))
      .replace(/"(\w+)":/g, '$1:')
      .slice(1, -1);
    const path = `${[request.model, request.version].filter(Boolean).join('/')}?format=binary`;
    const { code, message, headers, body } = await inferOld(url, path, text, toBytes(request.x));
    if (code !== 'SUCCESS') return { code, message: JSON.parse(`"${message}"`) };
    const end = Number(/batch_byte_size: (\d+)/.exec(headers.get('nv-inferresponse'))?.[1] ?? 0);
    return fromOld(request, decodeOld('InferResponseHeader', body.subarray(end)), body.subarray(0, end));
  };
}

function overOldGrpc(address: string) {
  return async (request) => {
    const { request_status, meta_data, raw_output } = await grpcClient(address).call('Infer', {
      model_name: request.model,
      model_version: request.version ?? -1,
      meta_data: oldHeader(request),
      raw_input: [toBytes(request.x)],
    });
    const { code, msg: message } = request_status;
    return code === 'SUCCESS' ? fromOld(request, meta_data, raw_output[0]) : { code, message };
  };
}

function through(caller) {
  return ({ model: name, version, x: input, output = 'y', classes }) =>
    caller
      .infer(name, {
        version,
        inputs: {
          [input.name]: {
            datatype: input.datatype,
            shape: input.shape,
            data: ARRAYS[input.datatype]?.from(input.data) ?? input.data,
          },
        },
        outputs: { [output]: { classification: classes } },
      })
      .then(
        ({ outputs: { y: found } }) => y(found.datatype, found.shape, [...found.data]),
        ({ code, message }) => ({ code, message }),
      );
}

function throughClient(url: string, binary: boolean) {
  const client = createClient(url, { binary });
  onTestFinished(() => client.close());
  return through(client);
}

test.each(CASES)('every way in agrees on %s', async (title, request, expected) => {
  const { server, url, grpc } = await serve(FILES);
  const fromLibrary = await through(server)(request);
  expect(fromLibrary).toEqual(expected);

  const ways = {
    'HTTP with JSON': overHttp(url, false),
    'HTTP with binary tensors': overHttp(url, true),
    'gRPC with typed contents': overGrpc(grpc, false),
    'gRPC with raw contents': overGrpc(grpc, true),
    'WebSocket with text': overSocket(url, false),
    'WebSocket with binary tensors': overSocket(url, true),
    'the client over HTTP': throughClient(url, true),
    'the client over HTTP with JSON': throughClient(url, false),
    'the client over WebSocket': throughClient(url.replace('http', 'ws'), true),
    'the client over WebSocket with JSON': throughClient(url.replace('http', 'ws'), false),
    // It has a form of its own for classes, and no way to name a type.
    ...(!['classes', 'a wrong type'].includes(title) && {
      'the old API over HTTP': overOldHttp(url),
      'the old API over gRPC': overOldGrpc(grpc),
    }),
  };
  for (const [way, send] of Object.entries(ways)) expect.soft(await send(request), way).toEqual(fromLibrary);
});
