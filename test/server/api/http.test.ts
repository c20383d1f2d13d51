import { once } from 'node:events';
import { createServer, request as httpRequest } from 'node:http';
import { connect } from 'node:net';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { deflateSync, gunzipSync, gzipSync, inflateSync } from 'node:zlib';
import { describe, expect, onTestFinished, test } from 'vitest';
import { scale } from '../../support/onnx.js';
import { batchesOf, client, echo, model, REPEAT, serve } from '../../support/repository.js';

const HEADER = 'Inference-Header-Content-Length';
const input = (more: object = {}) => ({
  inputs: [{ name: 'x', datatype: 'FP32', shape: [1, 2], data: [1, 2], ...more }],
});

function binary(data: Uint8Array, datatype: string, count: number): [Buffer, RequestInit] {
  const inputs = [{ name: 'x', datatype, shape: [count], parameters: { binary_data_size: data.length } }];
  const json = Buffer.from(JSON.stringify({ inputs, parameters: { binary_data_output: true } }));
  return [Buffer.concat([json, data]), { headers: { [HEADER]: String(json.length), 'Accept-Encoding': 'identity' } }];
}

async function binaryPart(response: Response): Promise<Buffer> {
  return Buffer.from(await response.arrayBuffer()).subarray(Number(response.headers.get(HEADER)));
}

/** With nothing added or decoded on the way, unlike `fetch`. */
async function plainPost(url: string, body: Iterable<Uint8Array | string>, headers: Record<string, string>) {
  const request = Readable.from(body).pipe(httpRequest(url, { method: 'POST', headers }));
  const [response] = await once(request, 'response');
  return { status: response.statusCode, headers: response.headers, body: await buffer(response) };
}

describe('routes', () => {
  test('health and metadata', async () => {
    const { get, url } = await serve(model('my model', scale(1)), { id: 'mine' });
    expect(await get('/v2/health/live')).toEqual({ live: true });
    expect(await get('/v2/models/my%20model/versions/1/ready')).toEqual({ name: 'my model', ready: true });
    expect(await get('/v2')).toMatchObject({
      name: 'mine',
      extensions: expect.arrayContaining(['binary_tensor_data']),
    });
    expect(await get('/v2/models/my%20model')).toEqual({
      name: 'my model',
      versions: ['1'],
      platform: 'onnxruntime_onnx',
      inputs: [{ name: 'x', datatype: 'FP32', shape: [-1, 2] }],
      outputs: [{ name: 'y', datatype: 'FP32', shape: [-1, 2] }],
    });
    expect((await get('/v2/models/stats')).model_stats).toMatchObject([{ name: 'my model', version: '1' }]);
    const statuses = {
      '/v2/models/x': 404,
      '/v2/models/x/ready': 400,
      '/v2/models/x/infer': 405,
      '/v2/models/%ff': 400,
      '/v2/repository/mine/index': 501,
      '/x': 404,
    };
    for (const [path, status] of Object.entries(statuses))
      expect([path, (await fetch(url + path)).status]).toEqual([path, status]);
  });

  test('the handler can be mounted, and passes on what is not its own', async () => {
    const { server } = await serve(echo('m', { type: 'UINT8' }));
    const written: Buffer[] = [];
    const own = createServer((request, response) => {
      // As caching middleware does, which keeps what was written.
      const { write } = response;
      response.write = (chunk) => written.push(chunk) > 0 && write.call(response, chunk);
      server.handler(request, response, () => response.end('"mine"'));
    });
    onTestFinished(() => own.close().closeAllConnections());
    await once(own.listen(0, '127.0.0.1'), 'listening');
    const { get, post } = client(`http://127.0.0.1:${own.address().port}`);
    expect(await get('/hello')).toBe('mine');
    const data = Buffer.alloc(100_000, 7);
    expect((await binaryPart(await post('m', ...binary(data, 'UINT8', data.length)))).equals(data)).toBe(true);
    expect(Buffer.concat(written).subarray(-data.length).equals(data)).toBe(true);
  });
});

describe('tensors', () => {
  test.each([
    ['INT64', '[9007199254740993,-9223372036854775808]'],
    ['UINT64', '[18446744073709551615,0]'],
    ['FP64', '[0.1,-Infinity]'],
    ['FP32', '[0.1,NaN]'],
    ['FP16', '[1.5,-2.0]'],
    ['BF16', '[1.5,-2.0]'],
    ['BOOL', '[true,false]'],
    ['BYTES', '["é😀","a\\"\\n"]'],
  ])('%s is exact in JSON', async (type, data) => {
    const { post } = await serve(echo('m', { type: type.replace('BYTES', 'STRING') }));
    const response = await post('m', `{"inputs":[{"name":"x","datatype":"${type}","shape":[2],"data":[${data}]}]}`);
    expect(await response.text()).toContain(`"datatype":"${type}","shape":[2],"data":${data}}`);
  });

  test('large JSON, and large binary tensors, come back whole to each of many callers', async () => {
    const { post } = await serve(echo('m', { type: 'INT32' }));
    const callers = Array.from({ length: 8 }, async (_, caller) => {
      const values = Int32Array.from({ length: 300_000 }, (_, index) => index * 8 + caller);
      const bytes = Buffer.from(values.buffer);
      expect((await binaryPart(await post('m', ...binary(bytes, 'INT32', values.length)))).equals(bytes)).toBe(true);
      const { outputs } = await (
        await post('m', input({ datatype: 'INT32', shape: [values.length], data: [...values] }))
      ).json();
      expect(Buffer.from(Int32Array.from(outputs[0].data).buffer).equals(bytes)).toBe(true);
    });
    await Promise.all(callers);
  });

  test('a body may be cut into chunks anywhere', async () => {
    const { url } = await serve(echo('m'));
    const data = Buffer.from(Float32Array.of(1.5, -2).buffer);
    const [body, { headers }] = binary(data, 'FP32', 2);
    const reply = await plainPost(
      `${url}/v2/models/m/infer`,
      [...body].map((byte) => Buffer.of(byte)),
      headers,
    );
    expect(reply.body.subarray(-8)).toEqual(data);
  });

  test('a raw body is the only input, with its length worked out', async () => {
    const { post } = await serve(echo('m', { dims: '2, -1', config: 'max_batch_size: 2' }));
    const response = await post('m', new Uint8Array(24), { headers: { [HEADER]: '0' } });
    expect(await response.text()).toContain('"shape":[1,2,3]');
  });
});

describe('compression', () => {
  const json = JSON.stringify(input({ shape: [20_000], data: Array(20_000).fill(1) }));

  test.each([
    ['gzip', gzipSync, 'deflate;q=0.5, gzip', gunzipSync],
    ['deflate', deflateSync, 'br, deflate, gzip', inflateSync],
  ])('%s goes both ways', async (coding, pack, accept, unpack) => {
    const { url } = await serve(echo('m'));
    const reply = await plainPost(`${url}/v2/models/m/infer`, [pack(json)], {
      'Content-Encoding': coding,
      'Accept-Encoding': accept,
    });
    expect(reply.headers['content-encoding']).toBe(coding);
    // Each header says that the fastest level was used.
    expect(coding === 'gzip' ? reply.body[8] === 4 : reply.body[1] >> 6 === 0).toBe(true);
    expect(JSON.parse(unpack(reply.body)).outputs[0].data).toEqual(Array(20_000).fill(1));
  });

  // A step of expansion reads up to 256 KiB, and gives up to 1 MiB.
  test.each([2 ** 20 - 4, 2 ** 20, 2 ** 21 + 4])('%i bytes in two gzip members arrive whole', async (length) => {
    const { url } = await serve(echo('m'));
    const sent = Buffer.from(Float32Array.from({ length: length / 4 }, (_, index) => index).buffer);
    const members = [gzipSync(sent.subarray(0, 1001)), gzipSync(sent.subarray(1001))];
    const { headers, body } = await plainPost(`${url}/v2/models/m/infer`, members, {
      'Inference-Header-Content-Length': '0',
      'Content-Encoding': 'gzip',
      'Accept-Encoding': 'gzip',
    });
    expect(sent.equals(gunzipSync(body).subarray(Number(headers['inference-header-content-length'])))).toBe(true);
  });

  test.each([
    ['zeros after it, which gzip allows', [gzipSync(json), Buffer.alloc(512)]],
    // Enough of them that steps end in a member's header, in its trailer, and between two.
    ['whole steps of empty members before it', [Buffer.concat(Array(70_000).fill(gzipSync(''))), gzipSync(json)]],
  ])('a gzip body may have %s', async (_, parts) => {
    const target = `${(await serve(echo('m'))).url}/v2/models/m/infer`;
    const { body } = await plainPost(target, parts, { 'Content-Encoding': 'gzip' });
    expect(JSON.parse(body).outputs[0].data).toEqual(JSON.parse(json).inputs[0].data);
    const damaged = await plainPost(target, [...parts, Buffer.from([0, 1])], { 'Content-Encoding': 'gzip' });
    expect(damaged.status).toBe(400);
  });

  test.each([
    ['gzip', gzipSync],
    ['deflate', deflateSync],
  ])('%s that is cut off, damaged or absent is refused, and an empty body is none', async (coding, pack) => {
    const [{ url }, packed, headers] = [await serve(echo('m')), pack(json), { 'Content-Encoding': coding }];
    const wrongChecksum = packed.map((byte, index) => (index === packed.length - 1 ? ~byte : byte));
    for (const sent of [packed.subarray(0, -1), packed.subarray(0, 50), wrongChecksum, json]) {
      const { status, body } = await plainPost(`${url}/v2/models/m/infer`, [sent], headers);
      expect([status, String(body)]).toEqual([
        400,
        expect.stringContaining(`${coding}, but the body does not decompress`),
      ]);
    }
    expect((await plainPost(`${url}/v2/repository/index`, [], headers)).status).toBe(200);
  });

  test('the size limit holds for every encoding, and the next request succeeds', async () => {
    const { url, post } = await serve(echo('m'), { httpMaxInputSize: 10_000 });
    const target = `${url}/v2/models/m/infer`;
    const replies = [
      await plainPost(target, [json], { 'Content-Length': String(json.length) }),
      await plainPost(target, [json], {}),
      await plainPost(target, [gzipSync(json)], { 'Content-Encoding': 'gzip' }),
    ];
    for (const { status, body } of replies)
      expect([status, JSON.parse(body).error]).toEqual([413, expect.stringContaining('--http-max-input-size')]);
    expect((await post('m', input({ shape: [2] }))).status).toBe(200);
  });
});

describe('a request as real clients send it', () => {
  const json = JSON.stringify(input());
  const sized = (headers: string, body: string) =>
    `${headers}content-LENGTH: ${Buffer.byteLength(body)}\r\n\r\n${body}`;
  const chunk = (text: string) => `${text.length.toString(16)}\r\n${text}\r\n`;

  test.each([
    ['no content type', sized('', json)],
    ["curl's content type", sized('Content-Type: application/x-www-form-urlencoded\r\n', json)],
    ['a charset', sized('CONTENT-TYPE: Application/JSON; charset=UTF-8\r\nContent-Encoding: Identity\r\n', json)],
    [
      'a byte order mark and CRLF',
      sized('', `\ufeff${JSON.stringify(input(), undefined, '\t').replaceAll('\n', '\r\n')}\r\n`),
    ],
    ['a header in capitals', sized(`INFERENCE-HEADER-CONTENT-LENGTH: ${json.length}\r\n`, json)],
    ['a wait for 100 Continue', sized('Expect: 100-continue\r\n', json)],
    ['chunks', `transfer-encoding: Chunked\r\n\r\n${chunk(json.slice(0, 9))}${chunk(json.slice(9))}${chunk('')}`],
  ])('with %s', async (_, rest) => {
    const { url } = await serve(model('m', scale(10)));
    const socket = connect(Number(new URL(url).port), '127.0.0.1');
    socket.write(`POST /v2/models/m/infer HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n${rest}`);
    const reply = Buffer.concat(await socket.toArray()).toString();
    expect(JSON.parse(reply.slice(reply.indexOf('{'))).outputs[0].data).toEqual([10, 20]);
  });
});

test("a file's bytes go as base64 in JSON, and sent bare they are told of the length before them", async () => {
  const { post } = await serve(echo('m', { type: 'BYTES' }));
  const jpeg = Buffer.from('ffd8ffe000104a464946', 'hex');
  const inputs = [{ name: 'x', datatype: 'BYTES', shape: [1], data: [{ b64: jpeg.toString('base64') }] }];
  const reply = await post('m', { inputs, parameters: { binary_data_output: true } });
  expect(await binaryPart(reply)).toEqual(Buffer.concat([Buffer.of(10, 0, 0, 0), jpeg]));
  const bare = await post('m', ...binary(jpeg, 'BYTES', 1));
  expect((await bare.json()).error).toContain('each element follows its length as 4 little-endian bytes');
});

test('a model that streams, called for one answer, names the ways that stream', async () => {
  const { post } = await serve(REPEAT);
  const inputs = Object.entries({ IN: 'INT32', DELAY: 'UINT32', WAIT: 'UINT32' }).map(([name, datatype]) => ({
    name,
    datatype,
    shape: [1],
    data: [0],
  }));
  expect((await (await post('repeat', { inputs })).json()).error).toContain(
    'use generate_stream, the WebSocket or a gRPC stream',
  );
});

describe("a caller's mistake", () => {
  test('is a 400 that names the tensor, what was expected and what came, and does not hurt the batch', async () => {
    const { post, batches } = await serve(model('m', scale(10), batchesOf(2)));
    const first = post('m', input());
    const mistakes = [
      [input({ datatype: 'INT32' }), "input 'x' data-type is 'INT32', but model 'm' expects 'FP32'"],
      [input({ shape: [2, 1] }), "input 'x' for model 'm'. Expected [-1,2], got [2,1]"],
      [input({ shape: [2] }), 'the first axis is the batch, so one item is [1,2]'],
      [input({ shape: [3, 2], data: [1, 2, 3, 4, 5, 6] }), "must be <= 2 for 'm', but input 'x' has 3 rows"],
      [input({ data: [1] }), "input 'x': shape does not match true shape of 'data': shape [1,2] has 2 elements, got 1"],
      [input({ data: [1, '2'] }), 'input \'x\': element 1: expected a number in the range of FP32, got `"2"`'],
      [input({ shape: [-1, 2] }), "input 'x': 'shape': expected an integer of 0 or more, got `-1`"],
      [input({ name: 'z' }), "unexpected inference input 'z' for model 'm'; its inputs are ['x']"],
      [{ inputs: [] }, "missing required input(s) ['x']"],
      [
        { ...input(), outputs: [{ name: 'z' }] },
        "unexpected inference output 'z' for model 'm'; its outputs are ['y']",
      ],
      [{ ...input(), parameters: { priority: 'high' } }, "parameter 'priority': expected an integer"],
      ['{"inputs": [}', 'got `}` at byte 12'],
      ['', 'expected an object, got the end of the JSON'],
      ["{'inputs': []}", 'JSON takes double quotes'],
      ['{inputs: []}', 'a shell may have removed'],
      ['{“inputs”: []}', 'this one is curly'],
      ['{"inputs":\u00a0[]}', 'no-break space'],
      ['{"inputs": [],}', 'no comma before a closing bracket'],
      ['{"inputs": [] // none\n}', 'JSON has no comments'],
      [Buffer.from('\ufeff{"inputs": []}', 'utf16le'), 'the body is UTF-16'],
      [Buffer.from('{"inputs": []}', 'utf16le'), 'the body is UTF-16'],
      [gzipSync('{"inputs": []}'), 'send Content-Encoding: gzip'],
      [encodeURIComponent('{"inputs": []}'), 'URL-encoded'],
      [JSON.stringify(JSON.stringify(input())), 'encoded twice'],
      [{ instances: [[1, 2]] }, "send 'instances' to /v1/models/NAME:predict"],
      [JSON.stringify(input()).replace('"data"', '"shape": [2, 1], "data"'), "'shape' is given twice"],
    ];
    for (const [body, words] of mistakes) {
      const response = await post('m', body);
      expect([response.status, (await response.json()).error]).toEqual([400, expect.stringContaining(words)]);
    }
    const replies = await Promise.all([first, post('m', input({ data: [3, 4] }))]);
    expect(await Promise.all(replies.map(async (reply) => (await reply.json()).outputs[0].data))).toEqual([
      [10, 20],
      [30, 40],
    ]);
    expect(await batches('m')).toEqual({ 2: 1 });
  });
});
