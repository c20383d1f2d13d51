import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { describe, expect, test } from 'vitest';
import { parseServeCommand } from '../../../ts/cli/flags.js';
import { scale } from '../../support/onnx.js';
import { TORCHSCRIPT } from '../../support/plans.js';
import { LOOPBACK, launch, NEREID, ROOT, startCommand, succeed } from '../../support/process.js';
import { batchesOf, echo, folder, model } from '../../support/repository.js';

const parse = (line: string) => parseServeCommand(line.split(' '));

describe('flags', () => {
  test('take either form, any clear prefix, and the last value', () => {
    expect(
      parse('--model-repo a --model-store=b --http-port 1 --http-port=2 --exit-on-error off --log-verbose=true'),
    ).toMatchObject({
      server: { modelRepository: ['a', 'b'], exitOnError: false },
      listen: { httpPort: 2 },
      log: { verbose: 1 },
    });
  });

  test("KServe's command line is accepted, and what has no effect is named", () => {
    const { notices } = parse(
      '--model-store=/mnt/models --grpc-port=9000 --http-port=8080 --allow-grpc=true --allow-http=true --reuse-http-port=true',
    );
    expect(notices).toEqual(['these flags have no effect in this release: --reuse-http-port']);
  });

  test("Triton's flags for the ports and extensions become options", () => {
    const line = `--allow-metrics=false --grpc-keepalive-time=5 --grpc-infer-response-compression-level=low
      --cache-config=local,size=9 --rate-limit=execution_count --rate-limit-resource=r:2:1 --trace-level=TIMESTAMPS
      --trace-config=opentelemetry,resource=a=b --trace-config=count=-1 --metrics-config=summary_quantiles=0.5:0.05,1:0
      --http-restricted-api=trace,logging:key=a=b --allow-origin=http://a,http://b`;
    const { listen, server } = parse(line.replaceAll(/\s+/g, ' '));
    expect(listen).toEqual({
      httpPort: 8000,
      grpcPort: 8001,
      grpc: { keepaliveTimeMs: 5, compression: true },
    });
    expect(server).toEqual({
      responseCacheByteSize: 9,
      rateLimit: true,
      rateLimitResources: [{ name: 'r', count: 2, gpu: 1 }],
      trace: { level: ['TIMESTAMPS'], resource: { a: 'b' }, count: -1 },
      metrics: { summaryQuantiles: [0.5, 1] },
      httpRestrictedApi: [{ apis: ['trace', 'logging'], header: 'key', value: 'a=b' }],
      allowOrigins: ['http://a', 'http://b'],
    });
  });

  test('repeated flags add up', () => {
    const line =
      '--backend-config=a=1 --backend-config=onnxruntime,b=2,3 --cuda-memory-pool-byte-size=0:5 --cuda-memory-pool-byte-size=1:6';
    expect(parse(`${line} --model-control-mode=explicit --load-model=a --load-model=b`).server).toEqual({
      backendConfig: { '*': { a: '1' }, onnxruntime: { b: '2,3' } },
      cudaMemoryPoolByteSize: { 0: 5, 1: 6 },
      modelControlMode: 'explicit',
      models: ['a', 'b'],
    });
  });

  test.each([
    ['--strict-model-config=false', true],
    ['--strict-model-config=true', false],
    ['--disable-auto-complete-config --strict-model-config=false', false],
  ])('%s completes configs: %s', (line, completes) => {
    expect(parse(line).server.autoCompleteConfig).toBe(completes);
  });

  test.each([
    ['--model_repository=a', 'did you mean --model-repository?'],
    ['--http=1', 'could be any of'],
    ['--http-port=99999', 'from 0 to 65535'],
    ['--exit-on-error --id=a', '--exit-on-error needs a value: true or false'],
    ['./models', '--model-repository=./models'],
    ['--load-model=a', 'needs --model-control-mode=explicit'],
    ['--http-restricted-api=infer:key=value', 'APIS are some of health,'],
    ['--grpc-use-ssl=1', 'TLS needs --grpc-server-cert=PATH'],
    ['--allow-http=0 --allow-grpc=0', 'leave nothing to serve'],
    ['--trace-config=file=a.json', "has no setting 'file'; it has level rate count triton,file"],
    ['--metrics-config=summary_quantiles=50:1', 'summary_quantiles of --metrics-config takes the form Q:ERROR'],
    ['--cache-config=redis,host=cache', 'has no Redis cache'],
  ])('%s is refused', (line, words) => {
    expect(() => parse(line)).toThrow(words);
  });
});

describe('the command', () => {
  test('has help', async () => {
    expect(await succeed([...NEREID, '--help'])).toMatch(
      /--model-repository=PATH.*--pinned-memory-pool-byte-size=BYTES/s,
    );
    expect(await succeed([...NEREID, 'install', '--help'])).toContain('onnxruntime-gpu');
  });

  test('`npm start` serves the examples, prints a request that works, and passes SIGTERM on', async () => {
    const { printed, post, child, ended } = await startCommand([
      'npm',
      'start',
      '--silent',
      '--',
      '--model-repository=model_repository',
    ]);
    await printed(/\| iris +\| 1 +\| READY/);
    const [, name, body] = await printed(/curl \S+\/models\/(\w+)\/infer -d '(.*)'/);
    expect((await post(name, body)).status).toBe(200);

    const readme = readFileSync(join(ROOT, 'README.md'), 'utf8');
    const [, request, answer] = /iris\/infer -d '(.*?)'\n```\s+```json\n(.*?)```/s.exec(readme);
    expect(await (await post('iris', request)).json()).toEqual(JSON.parse(answer));
    child.kill('SIGTERM');
    expect((await ended).code).toBe(0);
  });

  test("the example classifier knows the first flower of each species in Fisher's table", async () => {
    const { post } = await startCommand([...NEREID, '--model-repository=model_repository']);
    const data = [
      [5.1, 3.5, 1.4, 0.2],
      [7.0, 3.2, 4.7, 1.4],
      [6.3, 3.3, 6.0, 2.5],
    ];
    const outputs = [{ name: 'probabilities', parameters: { classification: 1 } }];
    const reply = await (
      await post('iris', { inputs: [{ name: 'measurements', datatype: 'FP32', shape: [3, 4], data }], outputs })
    ).json();
    expect(reply.outputs[0].data.map((top: string) => top.split(':')[2])).toEqual([
      'setosa',
      'versicolor',
      'virginica',
    ]);
  });

  test('exits 1 with the place and the fix when a model is broken', async () => {
    const root = folder(model('m', scale(1), '\nmax_batchsize: 1'));
    const { code, output } = await launch([...NEREID, `--model-repository=${root}`]).ended;
    expect(code).toBe(1);
    expect(output).toContain(` --> ${root}/m/config.pbtxt:2:1\n`);
    expect(output).toContain('help: did you mean `max_batch_size`?');
    expect(output).toMatch(/\| m +\| 1 +\| UNAVAILABLE: unknown field/);
    expect(output).toContain('failed to load all models');
  });

  test.each(['http', 'grpc', 'metrics'])('exits 1 when its %s port is taken', async (kind) => {
    const flags = [`--model-repository=${folder()}`];
    const { url } = await startCommand([...NEREID, ...flags]);
    const second = await launch([...NEREID, ...flags, ...LOOPBACK, `--${kind}-port=${new URL(url).port}`]).ended;
    expect(second).toMatchObject({ code: 1, output: expect.stringContaining('the port is in use') });
  });

  test('a missing runtime costs only its own models, and names the command that installs it', async () => {
    const config = ['input', 'output'].map((side) => `${side} { name: "x" data_type: TYPE_FP32 dims: 1 }`).join(' ');
    const root = folder({ ...model('good', scale(1)), 'torch/1/model.pt': TORCHSCRIPT, 'torch/config.pbtxt': config });
    const flags = [`--model-repository=${root}`, `--runtime-path=pytorch=${folder()}`];
    const { get, printed } = await startCommand([...NEREID, ...flags]);
    await printed(/PyTorch was not found.*nereid install pytorch/s);
    expect(await get('/v2/health/ready')).toEqual({ ready: true });
    expect(await get('/v2/models/good/ready')).toMatchObject({ ready: true });
    expect((await get('/v2/models/torch')).error).toContain('nereid install pytorch');
    expect((await launch([...NEREID, ...flags, '--exit-on-error=true']).ended).code).toBe(1);
  });
});

describe('SIGTERM', () => {
  const body = { inputs: [{ name: 'x', datatype: 'FP32', shape: [1, 1], data: [4] }] };

  /** Gives a request that is known to be in the queue, since another was refused. */
  async function withQueuedRequest(delayMs: number, flags: string[]) {
    const files = echo('m', { delayMs, config: batchesOf(2, 'default_queue_policy { max_queue_size: 1 }') });
    const server = await startCommand([...NEREID, `--model-repository=${folder(files)}`, ...flags]);
    const both = [server.post('m', body), server.post('m', body)];
    const refused = await Promise.race(both.map((reply, index) => reply.then(() => index)));
    return { ...server, queued: both[1 - refused] };
  }

  test('finishes work in flight, does not wait for idle connections, and exits 0', async () => {
    const { child, ended, queued, url } = await withQueuedRequest(700, ['--exit-timeout-secs=600']);
    const idle = connect(Number(new URL(url).port), '127.0.0.1').on('error', () => {});
    await once(idle, 'connect');
    child.kill('SIGTERM');
    expect((await (await queued).json()).outputs[0].data).toEqual([4]);
    expect((await ended).code).toBe(0);
  });

  test('lets a slow reader have the whole of a large reply', async () => {
    const { child, ended, url, printed, stats } = await startCommand([
      ...NEREID,
      `--model-repository=${folder(echo('m'))}`,
    ]);
    const size = 32 << 20;
    const socket = connect(Number(new URL(url).port), '127.0.0.1');
    socket.write(
      `POST /v2/models/m/infer HTTP/1.1\r\nHost: localhost\r\nInference-Header-Content-Length: 0\r\nContent-Length: ${size}\r\n\r\n`,
    );
    socket.write(Buffer.alloc(size, 1));
    await expect.poll(() => stats('m'), { timeout: 30_000 }).toMatchObject({ execution_count: 1 });
    child.kill('SIGTERM');
    await printed(/SIGTERM received/);
    expect((await buffer(socket)).subarray(-size).equals(Buffer.alloc(size, 1))).toBe(true);
    expect((await ended).code).toBe(0);
  });

  test('answers with an error at the exit timeout', async () => {
    const { child, ended, queued } = await withQueuedRequest(500_000, ['--exit-timeout-secs=0']);
    child.kill('SIGTERM');
    expect((await queued).status).toBe(503);
    expect(await ended).toMatchObject({ code: 0, output: expect.stringContaining('did not finish') });
  });
});

test.each([
  ['convert', "unknown command 'convert'; did you mean `nereid optimize`?"],
  ['docter', 'did you mean `nereid doctor`?'],
  ['frobnicate', 'the commands are serve, doctor'],
  ['models', 'write --model-repository=models'],
])('`nereid %s x` is told what it may have meant', async (word, advice) => {
  const result = await launch([...NEREID, word, 'x'], { cwd: folder({ 'models/': '' }) }).ended;
  expect(result).toMatchObject({ code: 1, output: expect.stringContaining(advice) });
});
