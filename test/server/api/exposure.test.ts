/** What is closed unless it is opened: addresses, foreign hosts and pages, and control from afar. */

import { once } from 'node:events';
import { symlinkSync } from 'node:fs';
import { createServer as createApp, request } from 'node:http';
import { connect, createServer as createTcpServer } from 'node:net';
import { networkInterfaces } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { createServer, type ListenOptions, type ServerOptions } from 'nereid-server';
import { describe, expect, onTestFinished, test } from 'vitest';
import { parseServeCommand } from '../../../dist/ts/cli/flags.js';
import { manifest } from '../../support/deploy.js';
import { grpcClient, rowMessage } from '../../support/grpc.js';
import { readDockerfile, variables } from '../../support/image.js';
import { scrape } from '../../support/metrics.js';
import { callOld } from '../../support/old-api.js';
import { scale } from '../../support/onnx.js';
import { launch, NEREID } from '../../support/process.js';
import { client, echo, folder, rowJson, serve } from '../../support/repository.js';
import { openSocket } from '../../support/socket.js';

type Headers = Record<string, string>;

const FILES = echo('m', { config: 'max_batch_size: 1' });
const EXPLICIT = { modelControlMode: 'explicit', models: ['m'] };
const EVERYWHERE = { httpAddress: '0.0.0.0' };
const FREE_PORTS = ['--http-port=0', '--grpc-port=0', '--metrics-port=0'];
const HAS_IPV6 = Object.values(networkInterfaces()).some((all) => all.some(({ address }) => address === '::1'));

/** Unlike `fetch`, it sends the `Host` that it is given. A body makes it a POST. */
async function send(url: string, headers: Headers, body?: string | Buffer) {
  const sent = request(url, { method: body === undefined ? 'GET' : 'POST', headers, agent: false }).end(body);
  const [response] = await once(sent, 'response');
  return { status: response.statusCode, said: `${response.headers['nv-status'] ?? ''}${await text(response)}` };
}

/** `open`, or the flag that the refusal names. */
const verdict = (isOpen: boolean, said = '') => (isOpen ? 'open' : (/--allow-[\w-]+/.exec(said)?.[0] ?? said));

/** The one verdict that inference, the index, metadata, the old API and the WebSocket all give to these headers. */
async function verdictOnHttp(url: string, headers: Headers): Promise<string> {
  const post = (path: string, body: object) =>
    send(url + path, { 'content-type': 'text/plain', ...headers }, JSON.stringify(body));
  const oldHeader = { 'nv-inferrequest': 'batch_size: 1 input { name: "x" dims: 1 }' };
  const replies = await Promise.all([
    post('/v2/models/m/infer', rowJson(1)),
    post('/v2/models/m/generate', { x: 1 }),
    post('/v2/models/m/generate_stream', { x: 1 }),
    post('/v1/models/m:predict', { instances: [[1]] }),
    post('/v2/repository/index', {}),
    send(`${url}/v2/models/m`, headers),
    send(`${url}/api/status`, headers),
    send(`${url}/api/infer/m`, { ...headers, ...oldHeader }, Buffer.alloc(4)),
  ]);
  const [first, ...rest] = replies.map(({ status, said }) => verdict(status === 200, said));
  expect(rest).toEqual(rest.map(() => first));
  const socket = await openSocket(url, { headers }).then(() => 'open', String);
  expect(socket).toContain(first === 'open' ? 'open' : '403');
  return first;
}

const rpcVerdict = (call: Promise<unknown>) =>
  call.then(
    () => 'open',
    ({ code, message }) => (code === 'PERMISSION_DENIED' ? verdict(false, message) : `${code}: ${message}`),
  );

/** The same for a `Host`, with health, the metrics port and both gRPC services. */
async function verdictOnHost({ url, grpc, metricsUrl }, host: string): Promise<string> {
  const { call } = grpcClient(grpc, { channel: { 'grpc.default_authority': host } });
  const get = (address: string) => send(address, { host }).then(({ status, said }) => verdict(status === 200, said));
  const [first, ...rest] = await Promise.all([
    verdictOnHttp(url, { host }),
    get(`${url}/v2/health/live`),
    get(metricsUrl),
    rpcVerdict(call('ModelInfer', rowMessage('m', 1))),
    rpcVerdict(call('Status')),
  ]);
  expect(rest, host).toEqual(rest.map(() => first));
  return first;
}

/** An app on loopback with one of the server's handlers and its WebSocket. */
async function mount(server, handler = server.handler): Promise<string> {
  const app = createApp(handler).on('upgrade', server.upgrade).listen(0, '127.0.0.1');
  onTestFinished(() => app.close().closeAllConnections());
  await once(app, 'listening');
  return `http://127.0.0.1:${app.address().port}`;
}

async function unopened(options: ServerOptions = {}) {
  const server = await createServer({ modelRepository: folder(FILES), ...options });
  onTestFinished(() => server.close({ timeoutMs: 0 }));
  return server;
}

async function accepts(host: string, port: number): Promise<boolean> {
  const socket = connect({ host, port });
  return once(socket, 'connect')
    .then(Boolean, () => false)
    .finally(() => socket.destroy());
}

describe('addresses', () => {
  /** The addresses in the command's start-up lines, for gRPC, HTTP and metrics, and all that it printed. */
  async function start(command: string[], env: Headers = {}) {
    const flags = [`--model-repository=${folder(FILES)}`, ...FREE_PORTS];
    const { input } = await launch([...command, ...flags], { env }).printed(/try it/);
    return { output: input, addresses: [...input.matchAll(/Started .* at (\S+):\d+/g)].map(([, address]) => address) };
  }

  test('the command is on loopback, and says how to open it', async () => {
    const { addresses, output } = await start(NEREID);
    expect(addresses).toEqual(Array(3).fill('127.0.0.1'));
    expect(output).toContain('pass --http-address=0.0.0.0');
  });

  test.for([
    ['--http-address=0.0.0.0', {}, '0.0.0.0'],
    ['tritonserver', {}, '0.0.0.0'],
    ['/opt/bin/trtserver', {}, '0.0.0.0'],
    ['serve', { NEREID_HTTP_ADDRESS: '0.0.0.0' }, '0.0.0.0'],
    ['tritonserver --http-address=127.0.0.1', {}, '127.0.0.1'],
    ['--http-address=127.0.0.1', { NEREID_HTTP_ADDRESS: '0.0.0.0' }, '127.0.0.1'],
  ])('`%s` with %o puts all three ports on %s', async ([line, env, address]) => {
    const { addresses, output } = await start([...NEREID, ...line.split(' ')], env);
    expect(addresses).toEqual(Array(3).fill(address));
    expect(output.includes('--api-key-file')).toBe(address === '0.0.0.0');
  });

  test('a link named tritonserver listens everywhere, and a port can have an address of its own', async () => {
    const link = join(folder(), 'tritonserver');
    symlinkSync(NEREID[1], link);
    const { addresses } = await start([process.execPath, link, '--metrics-address=127.0.0.1']);
    expect(addresses).toEqual(['0.0.0.0', '0.0.0.0', '127.0.0.1']);
  });

  test('the images and the manifests listen everywhere', () => {
    for (const name of ['cpu', 'gpu'])
      expect(variables(readDockerfile(name), 'ENV').NEREID_HTTP_ADDRESS).toBe('0.0.0.0');
    for (const [, ...args] of [
      manifest('kserve/runtime.yaml')[0].spec.containers[0].args,
      manifest('kubernetes/deployment.yaml')[0].spec.template.spec.containers[0].args,
      manifest('compose/compose.yaml')[0].services.nereid.command,
    ])
      expect(parseServeCommand(args).listen.httpAddress).toBe('0.0.0.0');
  });

  test.for([
    [undefined, false],
    ['0.0.0.0', true],
  ])('`listen` with the address %s takes connections to another of this machine: %s', async ([httpAddress, isOpen]) => {
    const ports = await (await unopened()).listen({ httpAddress, httpPort: 0, grpcPort: 0, metricsPort: 0 });
    for (const port of [ports.httpPort, ports.grpcPort, ports.metricsPort])
      expect([await accepts('127.0.0.1', port), await accepts('127.0.0.2', port)]).toEqual([true, isOpen]);
  });

  test.skipIf(!HAS_IPV6)('`localhost` is served as IPv4 and as IPv6, until the server closes', async () => {
    const server = await unopened();
    const { httpPort, grpcPort, metricsPort } = await server.listen({ httpPort: 0, grpcPort: 0, metricsPort: 0 });
    for (const ip of ['127.0.0.1', '[::1]']) {
      const [url, metricsUrl] = [`http://${ip}:${httpPort}`, `http://${ip}:${metricsPort}/metrics`];
      expect(await verdictOnHost({ url, metricsUrl, grpc: `${ip}:${grpcPort}` }, 'localhost')).toBe('open');
    }
    await server.close();
    for (const port of [httpPort, grpcPort, metricsPort]) expect(await accepts('::1', port)).toBe(false);
  });

  test.skipIf(!HAS_IPV6).for(['httpPort', 'grpcPort'])('a %s that is taken on ::1 alone is refused', async (option) => {
    const other = createTcpServer().listen(0, '::1');
    onTestFinished(() => void other.close());
    await once(other, 'listening');
    const { port } = other.address();
    await expect((await unopened()).listen({ [option]: port })).rejects.toThrow(`:${port}: the port is in use`);
  });

  test('an empty address is refused, and not taken for all', async () => {
    await expect((await unopened()).listen({ httpAddress: '' })).rejects.toThrow('an IP address or a host name');
  });
});

describe('a foreign Host', () => {
  const FOREIGN = ['evil.example:8000', 'localhost.evil.example', '127.0.0.1.evil.example', 'notlocalhost'];
  const LOCAL = ['localhost:8000', 'LocalHost.', 'app.localhost', '127.0.0.1', '[::1]:8000'];

  test.for([1, 2])('is refused on loopback, with %i HTTP threads', async (httpThreadCount) => {
    const served = await serve(FILES, {}, { httpThreadCount });
    for (const host of LOCAL) expect(await verdictOnHost(served, host), host).toBe('open');
    for (const host of FOREIGN) expect(await verdictOnHost(served, host), host).toBe('--allow-host');
    const rebound = { host: 'evil.example:8000', origin: 'http://evil.example:8000' };
    expect(await verdictOnHttp(served.url, rebound)).toBe('--allow-host');
    expect((await send(`${served.url}/nowhere`, rebound)).status).toBe(403);
  });

  test.for<[string[], ListenOptions, string, string]>([
    [['Models.Example'], {}, 'open', '--allow-host'],
    [['*'], {}, 'open', 'open'],
    [[], EVERYWHERE, 'open', 'open'],
    [['models.example'], EVERYWHERE, 'open', '--allow-host'],
  ])('with allowHosts %j and %j', async ([allowHosts, listen, named, other]) => {
    const served = await serve(FILES, { allowHosts }, listen);
    const verdicts = ['models.example:443', 'other.example', '10.1.2.3:8000'].map((it) => verdictOnHost(served, it));
    expect(await Promise.all(verdicts)).toEqual([named, other, 'open']);
  });

  test("is the app's own affair for a mounted handler, unless hosts are named", async () => {
    const rebound = { host: 'other.example', origin: 'http://other.example' };
    expect(await verdictOnHttp(await mount(await unopened()), rebound)).toBe('open');
    const url = await mount(await unopened({ allowHosts: ['app.example'] }));
    expect(await verdictOnHttp(url, rebound)).toBe('--allow-host');
    expect(await verdictOnHttp(url, { host: 'app.example', origin: 'https://app.example' })).toBe('open');
  });

  test('is allowed by a flag that takes names, and not URLs', () => {
    const flags = ['--allow-host=a.example,b', '--allow-host=c', '--allow-remote-control=true'];
    expect(parseServeCommand(flags).server).toEqual({ allowHosts: ['a.example', 'b', 'c'], allowRemoteControl: true });
    for (const value of ['https://a.example', 'a.example:443'])
      expect(() => parseServeCommand([`--allow-host=${value}`])).toThrow('with no scheme or port');
  });
});

describe('a foreign page', () => {
  test('runs nothing, on a port or a mounted handler, unless its origin is named', async () => {
    const { server, url, stats } = await serve(FILES, { allowOrigins: ['https://app.example'] });
    const urls = [url, await mount(server)];
    for (const at of urls) {
      for (const origin of ['https://evil.example', 'http://localhost:1', 'null'])
        expect(await verdictOnHttp(at, { origin, 'sec-fetch-site': 'cross-site' }), origin).toBe('--allow-origin');
      expect((await send(`${at}/v1/embeddings`, { origin: 'https://evil.example' }, '{}')).status).toBe(403);
    }
    expect((await stats('m')).inference_count).toBe(0);
    for (const at of urls)
      for (const origin of [at, 'https://app.example']) expect(await verdictOnHttp(at, { origin })).toBe('open');
  });

  test('beyond loopback does not become its own by pointing a name at it', async () => {
    const { url } = await serve(FILES, {}, EVERYWHERE);
    const pageAt = (host: string) => verdictOnHttp(url, { host, origin: `http://${host}` });
    expect([await pageAt('evil.example:8000'), await pageAt('10.1.2.3:8000')]).toEqual(['--allow-origin', 'open']);
  });

  test("is told from the server's own behind a proxy, whether that keeps Host or rewrites it", async () => {
    const { url } = await serve(FILES, { allowHosts: ['app.example'] });
    const origin = 'https://app.example';
    expect(await verdictOnHttp(url, { origin, host: 'app.example' })).toBe('open');
    expect(await verdictOnHttp(url, { origin, 'sec-fetch-site': 'same-origin' })).toBe('open');
    expect(await verdictOnHttp(url, { origin, 'sec-fetch-site': 'same-site' })).toBe('--allow-origin');
  });
});

describe('remote control', () => {
  const CONFIG = '{"backend": "onnxruntime"}';
  const FILE = Buffer.from(scale(2));
  const CLOSED = '--allow-remote-control';

  /** The verdicts on an upload, a config, a change of the log settings, and one of each kind of trace settings. */
  async function overHttp(url: string, headers: Headers = {}): Promise<string[]> {
    const verdicts = [];
    for (const [path, body] of [
      ['repository/models/sent/load', { parameters: { config: CONFIG, 'file:1/model.onnx': FILE.toString('base64') } }],
      ['repository/models/m/load', { parameters: { config: JSON.stringify(ECHO_CONFIG) } }],
      ['logging', { log_error: false }],
      ['trace/setting', { trace_rate: '7' }],
      ['models/m/trace/setting', { trace_rate: '7' }],
    ]) {
      const { status, said } = await send(`${url}/v2/${path}`, headers, JSON.stringify(body));
      verdicts.push(verdict(status === 200, status === 403 ? said : String(status)));
    }
    return verdicts;
  }

  async function overGrpc(address: string, headers: Headers = {}): Promise<string[]> {
    const { call } = grpcClient(address, { headers });
    const files = { config: { string_param: CONFIG }, 'file:1/model.onnx': { bytes_param: FILE } };
    const config = { config: { string_param: JSON.stringify(ECHO_CONFIG) } };
    const settings = { trace_rate: { value: ['7'] } };
    return [
      await rpcVerdict(call('RepositoryModelLoad', { model_name: 'sent', parameters: files })),
      await rpcVerdict(call('RepositoryModelLoad', { model_name: 'm', parameters: config })),
      await rpcVerdict(call('LogSettings', { settings: { log_error: { bool_param: false } } })),
      await rpcVerdict(call('TraceSetting', { settings })),
      await rpcVerdict(call('TraceSetting', { model_name: 'm', settings })),
    ];
  }

  const tensor = (name: string) => [{ name, data_type: 'TYPE_FP32', dims: [-1] }];
  const ECHO_CONFIG = { backend: 'identity', input: tensor('x'), output: tensor('y') };
  const all = (outcome: string) => Array(5).fill(outcome);

  test.for<[string, ServerOptions, ListenOptions]>([
    ['in explicit mode', {}, EVERYWHERE],
    ['in lazy mode, on HTTP threads', { modelControlMode: 'lazy' }, { ...EVERYWHERE, httpThreadCount: 2 }],
    ['behind a proxy', { allowHosts: ['models.example'] }, {}],
  ])('is refused beyond loopback %s, and changes nothing', async ([, options, listen]) => {
    const { server, url, grpc, get, metricsUrl } = await serve(FILES, { ...EXPLICIT, ...options }, listen);
    expect([await overHttp(url), await overGrpc(grpc)]).toEqual([all(CLOSED), all(CLOSED)]);
    expect(server.models.map(({ name }) => name)).toEqual(['m']);
    expect(await get('/v2/models/m/config')).toMatchObject({ max_batch_size: 1 });
    expect(await get('/v2/logging')).toMatchObject({ log_error: true });
    expect(await get('/v2/models/m/trace/setting')).toMatchObject({ trace_rate: '1000' });
    expect((await scrape(metricsUrl))('nereid_request_refusals_total', { reason: 'forbidden' })).toBe(10);
  });

  test("leaves the repository's models to load and unload, and the settings to be read", async () => {
    const { server, url, grpc, call } = await serve(FILES, EXPLICIT, EVERYWHERE);
    const rpc = grpcClient(grpc).call;
    const ways = [
      (change: string) => call(`/v2/repository/models/m/${change}`, { parameters: {} }),
      (change: string) => callOld(url, `modelcontrol/${change}/m`, { method: 'POST' }),
      (change: string) => rpc(change === 'load' ? 'RepositoryModelLoad' : 'RepositoryModelUnload', { model_name: 'm' }),
      (change: string) => rpc('ModelControl', { model_name: 'm', type: change.toUpperCase() }),
    ];
    for (const way of ways) {
      await way('unload');
      expect(await server.index({ ready: true })).toEqual([]);
      await way('load');
      expect(await server.index({ ready: true })).toMatchObject([{ name: 'm' }]);
    }
    for (const method of ['LogSettings', 'TraceSetting']) expect(await rpcVerdict(rpc(method))).toBe('open');
    for (const path of ['/v2/logging', '/v2/trace/setting']) expect((await call(path, {})).status).toBe(200);
  });

  test.for<[string, ServerOptions, ListenOptions, Headers]>([
    ['on loopback', {}, { httpAddress: undefined, metricsAddress: '0.0.0.0' }, {}],
    ['with the option', { allowRemoteControl: true }, EVERYWHERE, {}],
    ['with a control key', { apiKeys: { control: ['key'] } }, EVERYWHERE, { 'x-api-key': 'key' }],
  ])('is open %s', async ([, options, listen, headers]) => {
    const { url, grpc } = await serve(FILES, { ...EXPLICIT, ...options }, listen);
    expect([await overHttp(url, headers), await overGrpc(grpc, headers)]).toEqual([all('open'), all('open')]);
  });

  test('still needs the key, with the option', async () => {
    const options = { ...EXPLICIT, allowRemoteControl: true, apiKeys: { control: ['key'] } };
    expect(await overHttp((await serve(FILES, options, EVERYWHERE)).url)).toEqual(all('401'));
  });

  test('follows the address of each port', async () => {
    const { url, grpc } = await serve(FILES, EXPLICIT, { grpcAddress: '0.0.0.0' });
    expect([await overHttp(url), await overGrpc(grpc)]).toEqual([all('open'), all(CLOSED)]);
  });

  test("is opened by one of Triton's restrictions for that API and protocol alone", async () => {
    const httpRestrictedApi = [{ apis: ['logging'], header: 'admin', value: 'key' }];
    const { url, grpc } = await serve(FILES, { ...EXPLICIT, httpRestrictedApi }, EVERYWHERE);
    expect(await overHttp(url, { admin: 'key' })).toEqual([CLOSED, CLOSED, 'open', CLOSED, CLOSED]);
    expect(await overGrpc(grpc)).toEqual(all(CLOSED));
  });

  describe('in an app', () => {
    test.for(['explicit', 'lazy'])('is absent from `handler` in %s mode, with all other control', async (mode) => {
      const options = { ...EXPLICIT, modelControlMode: mode, allowRemoteControl: true, allowClientShm: true };
      const server = await unopened(options);
      const { url, call, get } = client(await mount(server));
      expect(await overHttp(url)).toEqual(all('404'));
      for (const path of ['repository/models/m/unload', 'systemsharedmemory/unregister'])
        expect(await call(`/v2/${path}`)).toEqual({
          status: 404,
          body: { error: expect.stringContaining('controlHandler') },
        });
      expect(await callOld(url, 'modelcontrol/unload/m', { method: 'POST' })).toMatchObject({
        code: 'NOT_FOUND',
        message: expect.stringContaining('controlHandler'),
      });
      expect((await call('/v2/repository/index')).body).toMatchObject([{ name: 'm', state: 'READY' }]);
      const paths = Object.keys((await get('/openapi.json')).paths);
      expect(paths.filter((path) => /load|logging|trace|memory|index/.test(path))).toEqual(['/v2/repository/index']);
    });

    test("is passed on by `handler`, so that `controlHandler` can stand behind the app's login", async () => {
      const server = await unopened(EXPLICIT);
      const url = await mount(server, (request, response) =>
        server.handler(request, response, () =>
          request.headers.cookie ? server.controlHandler(request, response) : response.writeHead(401).end(),
        ),
      );
      const unload = async (headers: Headers) =>
        (await send(`${url}/v2/repository/models/m/unload`, headers, '')).status;
      expect(await overHttp(url, { cookie: 'admin' })).toEqual(all(CLOSED));
      expect(await unload({})).toBe(401);
      expect(await unload({ cookie: 'admin', origin: 'https://evil.example' })).toBe(403);
      expect(await unload({ cookie: 'admin' })).toBe(200);
      expect(await server.index({ ready: true })).toEqual([]);
    });

    test('is open on `controlHandler` with the option', async () => {
      const server = await unopened({ ...EXPLICIT, allowRemoteControl: true });
      expect(await overHttp(await mount(server, server.controlHandler))).toEqual(all('open'));
    });
  });
});
