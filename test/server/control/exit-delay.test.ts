import { expect, test } from 'vitest';
import { grpcClient } from '../../support/grpc.js';
import { launch, NEREID, startCommand } from '../../support/process.js';
import { echo, folder, row, rowJson, serve } from '../../support/repository.js';

test('through the delay the command is alive and not ready, serves, and keeps no connection open', async () => {
  const flags = [`--model-repository=${folder(echo('m', { dims: '-1, -1' }))}`, '--exit-delay-secs=600'];
  const { child, printed, url, post, grpc } = await startCommand([...NEREID, ...flags]);
  expect((await post('m', rowJson(1))).headers.get('connection')).toBe('keep-alive');
  child.kill('SIGTERM');
  await printed(/serving as not ready for 600 s/);

  expect((await fetch(`${url}/v2/health/live`)).ok).toBe(true);
  expect((await fetch(`${url}/v2/health/ready`)).ok).toBe(false);
  expect(await grpcClient(grpc).call('Check')).toEqual({ status: 'NOT_SERVING' });
  const reply = await post('m', rowJson(7));
  expect(reply.headers.get('connection')).toBe('close');
  expect((await reply.json()).outputs[0].data).toEqual([7]);
});

test('a start that fails does not wait for it', async () => {
  const { url, root } = await serve(echo('m'));
  const taken = ['--http-address=127.0.0.1', `--http-port=${new URL(url).port}`];
  const flags = [`--model-repository=${root}`, '--allow-grpc=false', '--allow-metrics=false', '--exit-delay-secs=600'];
  expect((await launch([...NEREID, ...flags, ...taken]).ended).code).toBe(1);
});

test("the library's calls work until it ends", async () => {
  const { server } = await serve(echo('m', { dims: '-1, -1' }));
  const closing = server.close({ delayMs: 50 });
  const during = server.infer('m', row(7));
  await closing;
  expect([...(await during).outputs.y.data]).toEqual([7]);
  await expect(server.infer('m', row(7))).rejects.toThrow('the server is closed');
});
