import { once } from 'node:events';
import { connect } from 'node:net';
import { describe, expect, test } from 'vitest';
import { scale } from '../../support/onnx.js';
import { launch, NEREID, script, startCommand } from '../../support/process.js';
import { batchesOf, echo, folder, model, rowJson, serve } from '../../support/repository.js';
import { openSocket, rowText } from '../../support/socket.js';

const THREADS = { httpThreadCount: 3 };
const yOf = async (reply: Response | Promise<Response>) => (await (await reply).json()).outputs[0].data;

describe('with several HTTP threads', () => {
  test('connections and WebSockets share one batch, and each gets its own rows', async () => {
    const { url, post, batches } = await serve(model('m', scale(10), batchesOf(13)), {}, THREADS);
    const socket = await openSocket(url);
    const values = Array.from({ length: 12 }, (_, index) => index);
    const [overSocket, ...answers] = await Promise.all([
      socket.ask(rowText('a', 'm', 50, 60)),
      ...values.map((x) => yOf(post('m', rowJson(x, 1)))),
    ]);
    expect(answers).toEqual(values.map((x) => [10 * x, 10]));
    expect(overSocket.outputs[0].data).toEqual([500, 600]);
    expect(await batches('m')).toEqual({ 13: 1 });
  });

  test('a connection is served while the thread that accepted it is blocked', async () => {
    const root = folder(model('m', scale(2)));
    const { printed } = launch(
      script(`
        const server = await createServer({ modelRepository: ${JSON.stringify(root)} });
        const { httpPort } = await server.listen({ httpAddress: '127.0.0.1', httpPort: 0, httpThreadCount: 2 });
        process.on('SIGUSR2', () => {
          console.log('blocked');
          Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
        });
        console.log(httpPort, process.pid);`),
    );
    const [, port, pid] = await printed(/(\d+) (\d+)\n/);
    const socket = await openSocket(`http://127.0.0.1:${port}`);
    process.kill(Number(pid), 'SIGUSR2');
    await printed(/blocked/);
    expect((await socket.ask(rowText('a', 'm', 1, 2))).outputs[0].data).toEqual([2, 4]);
  });

  test('control calls, restrictions and large bodies work as on one', async () => {
    const httpRestrictedApi = [{ apis: ['model-repository'], header: 'key', value: 'secret' }];
    const { call, post } = await serve(echo('m'), { modelControlMode: 'explicit', httpRestrictedApi }, THREADS);
    expect((await call('/v2/repository/models/m/load')).status).toBe(403);
    expect((await call('/v2/repository/models/m/load', {}, { key: 'secret' })).status).toBe(200);
    const body = Buffer.from(Float32Array.from({ length: 1 << 20 }, (_, index) => index).buffer);
    const reply = await post('m', body, { headers: { 'Inference-Header-Content-Length': '0' } });
    expect(
      Buffer.from(await reply.arrayBuffer())
        .subarray(-body.length)
        .equals(body),
    ).toBe(true);
  });

  test('a port that is taken is named, and leaves no thread to hold the process', async () => {
    const { url, root } = await serve(echo('m'));
    const { ended } = launch(
      script(`
        const server = await createServer({ modelRepository: ${JSON.stringify(root)} });
        const taken = { httpAddress: '127.0.0.1', httpPort: ${new URL(url).port}, httpThreadCount: 2 };
        await server.listen(taken).catch((error) => console.log(error.message));`),
    );
    expect(await ended).toMatchObject({ code: 0, output: expect.stringContaining('the port is in use') });
  });

  async function stopDuringRequest(delayMs: number, timeoutSeconds: number) {
    const flags = [`--model-repository=${folder(echo('m', { delayMs, config: batchesOf(2) }))}`];
    flags.push('--http-thread-count=500', `--exit-timeout-secs=${timeoutSeconds}`);
    const { child, ended, post, url, metricsUrl } = await startCommand([...NEREID, ...flags]);
    await once(
      connect(Number(new URL(url).port), '127.0.0.1').on('error', () => {}),
      'connect',
    );
    const reply = post('m', rowJson(4));
    const metrics = async () => (await fetch(metricsUrl)).text();
    await expect.poll(metrics, { timeout: 30_000 }).toMatch(/pending_request_count\S* 1\n/);
    child.kill('SIGTERM');
    return { reply: await reply, ended };
  }

  test('SIGTERM finishes work in flight, does not wait for idle connections, and exits 0', async () => {
    const { reply, ended } = await stopDuringRequest(500, 600);
    expect(await yOf(reply)).toEqual([4]);
    expect(await ended).toMatchObject({ code: 0, output: expect.stringContaining('count=500 is lowered to') });
  });

  test('the exit timeout answers with an error', async () => {
    const { reply, ended } = await stopDuringRequest(500_000, 0);
    expect([reply.status, (await ended).code]).toEqual([503, 0]);
  });
});
