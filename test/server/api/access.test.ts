/** Keys, TLS and other origins, on every way in. */

import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { request } from 'node:http';
import { join } from 'node:path';
import { createServer } from 'nereid-server';
import { createClient } from 'nereid-server/client';
import { describe, expect, onTestFinished, test } from 'vitest';
import { WebSocket } from 'ws';
import { parseServeCommand } from '../../../dist/ts/cli/flags.js';
import { certificates } from '../../support/certificates.js';
import { grpcClient, METHOD_PATHS, rawCall, rowMessage, serialize } from '../../support/grpc.js';
import { scrape } from '../../support/metrics.js';
import { callOld, inferOld } from '../../support/old-api.js';
import { LOOPBACK, launch, NEREID, startCommand } from '../../support/process.js';
import { open } from '../../support/raw.js';
import { echo, folder, row, rowJson, serve } from '../../support/repository.js';
import { openSocket } from '../../support/socket.js';

const FILES = echo('m', { config: 'max_batch_size: 1' });
const [RUN, CONTROL] = ['run-0123456789', 'control-0123456789'];
const EXPLICIT = { modelControlMode: 'explicit', models: ['m'] };

const bearer = (key?: string) => (key ? { authorization: `Bearer ${key}` } : {});

function connect(url: string, options: object) {
  const client = createClient(url, { retries: 0, ...options });
  onTestFinished(() => client.close());
  return client;
}

/** Whether each kind of call is let through, by HTTP, the old API, gRPC, the old gRPC and the WebSocket. */
async function rights({ url, grpc, call }, headers: Record<string, string>) {
  const get = (path: string) => fetch(url + path, { headers }).then(({ ok }) => ok);
  const post = async (path: string, body = {}) => (await call(path, body, headers)).status === 200;
  const old = (path: string, method = 'GET') =>
    callOld(url, path, { method, headers }).then(({ status }) => status === 200);
  const passes = (work: Promise<unknown>) => work.then(Boolean, () => false);
  const rpc = (method: string, message = {}) => passes(grpcClient(grpc, { headers }).call(method, message));
  const calls = {
    health: [get('/v2/health/ready'), get('/v2/models/m/ready'), old('health/live'), rpc('ServerLive'), rpc('Check')],
    read: [
      ...['/v2', '/v2/models/m', '/v2/models/m/config', '/v2/models/stats', '/v1/models'].map(get),
      post('/v2/repository/index'),
      ...['status', 'repository/index'].map((path) => old(path)),
      ...['ServerMetadata', 'RepositoryIndex', 'ModelStatistics', 'Status', 'Repository'].map((method) => rpc(method)),
    ],
    inference: [
      post('/v2/models/m/infer', rowJson(1)),
      post('/v2/models/m/generate', { x: 1 }),
      post('/v1/models/m:predict', { instances: [[1]] }),
      inferOld(url, 'm', 'batch_size: 1 input { name: "x" dims: 1 }', Buffer.alloc(4), { headers }).then(
        ({ status }) => status === 200,
      ),
      rpc('ModelInfer', rowMessage('m', 1)),
      rpc('Infer'),
      passes(openSocket(url, { headers })),
    ],
    control: [
      ...['/v2/repository/models/m/load', '/v2/logging', '/v2/trace/setting'].map((path) => post(path)),
      old('modelcontrol/load/m', 'POST'),
      rpc('RepositoryModelLoad', { model_name: 'm' }),
      rpc('ModelControl', { model_name: 'm', type: 'LOAD' }),
      rpc('LogSettings'),
    ],
  };
  const granted = [];
  for (const [right, outcomes] of Object.entries(calls)) {
    const all = await Promise.all(outcomes);
    expect(all, right).toEqual(all.map(() => all[0]));
    if (all[0]) granted.push(right);
  }
  return granted.join(' ');
}

describe('API keys', () => {
  test('give their own rights and no others, on every way in', async () => {
    const apiKeys = { inference: [RUN, 'both'], control: [CONTROL, 'both'] };
    const served = await serve(FILES, { ...EXPLICIT, apiKeys });
    for (const headers of [{}, bearer(RUN.slice(0, -1)), { authorization: RUN }])
      expect(await rights(served, headers)).toBe('health');
    expect(await rights(served, bearer(RUN))).toBe('health read inference');
    expect(await rights(served, { 'x-api-key': CONTROL })).toBe('health read control');
    expect(await rights(served, { authorization: 'bearer  both' })).toBe('health read inference control');
    expect([...(await served.server.infer('m', row(1))).outputs.y.data]).toEqual([1]);
  });

  test('of one kind leave inference open, or control shut', async () => {
    expect(await rights(await serve(FILES, { ...EXPLICIT, apiKeys: { control: [CONTROL] } }), {})).toBe(
      'health read inference',
    );
    const served = await serve(FILES, { ...EXPLICIT, apiKeys: { inference: [RUN] } });
    expect(await rights(served, bearer(RUN))).toBe('health read inference');
    expect((await served.call('/v2/logging', {}, bearer(RUN))).body.error).toContain('--control-key-file');
  });

  test('cover every gRPC method but those of health', async () => {
    const { grpc } = await serve(FILES, { apiKeys: { inference: [RUN] } });
    const unguarded = [];
    for (const path of METHOD_PATHS) {
      const { stream, outcome } = rawCall(grpc, '', { ':path': path });
      stream.end(Buffer.alloc(5));
      if ((await outcome).code !== 'UNAUTHENTICATED') unguarded.push(path.split('/').at(-1));
    }
    expect(unguarded.sort()).toEqual(['Health', 'ModelReady', 'ServerLive', 'ServerReady']);
  });

  test('that are missing get 401, and those for something else 403', async () => {
    const { url, grpc, post } = await serve(
      FILES,
      { apiKeys: { inference: [RUN], control: [CONTROL] } },
      { httpThreadCount: 2 },
    );
    const missing = await post('m', rowJson(1));
    expect([missing.status, missing.headers.get('www-authenticate')]).toEqual([401, 'Bearer']);
    expect((await post('m', rowJson(1), { headers: bearer(CONTROL) })).status).toBe(403);
    await expect(openSocket(url)).rejects.toThrow('401');
    const refused = grpcClient(grpc, { headers: bearer(CONTROL) }).call('ModelInfer', rowMessage('m', 1));
    await expect(refused).rejects.toMatchObject({ code: 'PERMISSION_DENIED' });
  });

  test("are sent by the client, and by a browser's WebSocket as a subprotocol that is not echoed", async () => {
    const { url } = await serve(FILES, { apiKeys: { inference: ['a/b?>>>='] } });
    for (const base of [url, url.replace('http', 'ws')]) {
      expect([...(await connect(base, { apiKey: 'a/b?>>>=' }).infer('m', row(7))).outputs.y.data]).toEqual([7]);
      await expect(connect(base, {}).infer('m', row(7))).rejects.toMatchObject({ status: 401 });
    }
    const offered = [`nereid.key.${Buffer.from('a/b?>>>=').toString('base64url')}`, 'nereid'];
    const socket = new WebSocket(`${url.replace('http', 'ws')}/v2/ws`, offered);
    await once(socket, 'open');
    expect(socket.protocol).toBe('nereid');
    socket.terminate();
  });

  test('come from files and the environment, and reach no log, trace or metric', async () => {
    const root = folder({ keys: `\uFEFF# the web app\r\n${RUN}\r\n\r\n` });
    const flags = [`--model-repository=${folder(FILES)}`, `--api-key-file=${root}/keys`, '--log-verbose=1'];
    const tracing = ['level=TIMESTAMPS', 'rate=1', `triton,file=${root}/trace`].map((it) => `--trace-config=${it}`);
    const env = { NEREID_CONTROL_KEYS: `other, ${CONTROL}` };
    const served = await startCommand(
      [...NEREID, ...flags, ...tracing, '--model-control-mode=explicit', '--load-model=m'],
      { env },
    );
    expect(await rights(served, bearer(RUN))).toBe('health read inference');
    expect(await rights(served, bearer(CONTROL))).toBe('health read control');
    const { text } = await scrape(served.metricsUrl);
    served.child.kill();
    expect(text + (await served.ended).output + readFileSync(join(root, 'trace'))).not.toContain('0123456789');
  });

  test('that are wrong stop the start, with an error that does not show them', async () => {
    const root = folder({ empty: '# none\n', spaced: 'SECRET one\n', quoted: '"SECRET"' });
    const problem = (flag: string) => {
      try {
        return parseServeCommand([flag]);
      } catch ({ message }) {
        return message;
      }
    };
    const messages = [
      ...['empty', 'spaced', 'quoted'].map((name) => problem(`--api-key-file=${root}/${name}`)),
      problem('--control-key-file=SECRET'),
      problem('--http-restricted-api=nothing:key=SECRET'),
      (await launch([...NEREID, ...LOOPBACK], { env: { NEREID_API_KEYS: '' } }).ended).output,
    ];
    for (const apiKeys of [['SECRET'], { inference: 'SECRET' }, { control: ['SECRET '] }, { inference: [] }])
      messages.push(await createServer({ apiKeys }).catch(({ message }) => message));
    const causes = ['has no key', 'key 1 of', 'no quotes', 'takes the path', 'APIS:', 'NEREID_API_KEYS has no key'];
    expect(messages).toEqual([...causes, ...Array(4).fill("'apiKeys' takes")].map((it) => expect.stringContaining(it)));
    expect(messages.join()).not.toContain('SECRET');
  });
});

describe('TLS on the HTTP port', () => {
  const read = (paths: object) =>
    Object.fromEntries(Object.entries(paths).map(([name, path]) => [name, readFileSync(path)]));

  test.each([1, 2])('carries large requests and WebSockets on %i threads, and drains', async (httpThreadCount) => {
    const { ca, cert, key } = read(certificates());
    const { url, server } = await serve(FILES, {}, { httpTls: { cert, key }, httpThreadCount });
    const data = Float32Array.from({ length: 1 << 20 }, (_, index) => index);
    for (const scheme of ['https', 'wss']) {
      const client = connect(url.replace('http', scheme), { tls: { ca } });
      const replies = await Promise.all(
        [1, 2, 3].map(() => client.infer('m', { inputs: { x: { data, shape: [1, data.length] } } })),
      );
      for (const { outputs } of replies)
        expect(Buffer.from(outputs.y.data.buffer).equals(Buffer.from(data.buffer))).toBe(true);
      expect([...(await client.infer('m', row(7))).outputs.y.data]).toEqual([7]);
    }
    await expect(fetch(`${url}/v2`)).rejects.toThrow();
    // A handshake that never begins must not hold up the end.
    await once(
      open(url).on('error', () => {}),
      'connect',
    );
    await server.close({ timeoutMs: 600_000 });
  });

  test('when mutual, takes only certificates that its authority signed', async () => {
    const [paths, other] = [certificates(), read(certificates())];
    const flags = [
      `--http-server-cert=${paths.cert}`,
      `--http-server-key=${paths.key}`,
      `--http-root-cert=${paths.ca}`,
    ];
    const { url } = await startCommand([
      ...NEREID,
      `--model-repository=${folder(FILES)}`,
      ...flags,
      '--http-use-ssl-mutual=1',
    ]);
    const { ca, ...own } = read(paths);
    for (const scheme of ['https', 'wss']) {
      const outcome = (tls: object) =>
        connect(url.replace('http', scheme), { tls })
          .infer('m', row(7))
          .then(
            ({ outputs }) => outputs.y.data[0],
            ({ code }) => code,
          );
      const outcomes = await Promise.all([{ ca }, { ...other, ca }, { ...own, ca }].map(outcome));
      expect(outcomes).toEqual(['UNAVAILABLE', 'UNAVAILABLE', 7]);
    }
  });

  test('frees the place of a handshake that fails or stalls', async () => {
    const { ca, cert, key } = read(certificates());
    const { url } = await serve(FILES, { maxConnections: 1, headerTimeoutSecs: 2 }, { httpTls: { cert, key } });
    for (const bytes of ['GET / HTTP/1.1\r\n\r\n', '\x16'])
      await new Promise((resolve) =>
        open(url)
          .on('error', () => {})
          .on('close', resolve)
          .resume()
          .write(bytes),
      );
    const metadata = () => connect(url.replace('http', 'https'), { tls: { ca } }).serverMetadata();
    await expect.poll(metadata, { timeout: 20_000 }).toMatchObject({ name: 'triton' });
  });

  test('refuses files that could never work', async () => {
    const [{ cert, key }, other] = [read(certificates()), read(certificates())];
    for (const httpTls of [
      { cert, key: other.key },
      { cert: '', key },
      { cert: key, key: cert },
      { cert, key, ca: '' },
    ])
      await expect(serve(FILES, {}, { httpTls })).rejects.toThrow('HTTP cannot use these TLS files');
  });
});

describe('a web page', () => {
  test("cannot control the server through `*`, or through a name that it points at the server's address", async () => {
    const { url } = await serve(FILES, { ...EXPLICIT, allowOrigins: ['*'] });
    const status = async (path: string, origin: string, host = new URL(origin).host) => {
      const [response] = await once(
        request(url + path, { method: 'POST', headers: { origin, host } }).end(),
        'response',
      );
      return response.resume().statusCode;
    };
    const [load, { host }] = ['/v2/repository/models/m/load', new URL(url)];
    expect(await status(load, 'https://page.example', host)).toBe(403);
    expect(await status(load, 'http://page.example:8000')).toBe(403);
    expect(await status(load, 'http://localhost:1', host)).toBe(403);
    expect(await status(load, url)).toBe(200);
    expect(await status('/v2/repository/index', 'https://page.example', host)).toBe(200);
  });

  test('that is allowed is named once, on a route of several APIs too', async () => {
    const { url } = await serve(FILES, { allowOrigins: ['*'] });
    const { headers } = await callOld(url, 'status', { headers: { origin: 'https://page.example' } });
    expect(headers.get('access-control-allow-origin')).toBe('https://page.example');
  });

  test('cannot make a gRPC call with a type that needs no preflight', async () => {
    const { grpc, get } = await serve(FILES, EXPLICIT);
    const { stream, outcome } = rawCall(grpc, 'RepositoryModelUnload', { 'content-type': 'text/plain' });
    stream.end(serialize('RepositoryModelUnload', { model_name: 'm' }));
    expect(await outcome).toMatchObject({ code: 'PERMISSION_DENIED' });
    expect(await get('/v2/models/m/ready')).toMatchObject({ ready: true });
  });
});
