/** The parts of `npm run bench` that make its figures trustworthy. test/runtimes runs its suites. */

import { once } from 'node:events';
import { createServer, type RequestListener } from 'node:http';
import { expect, onTestFinished, test } from 'vitest';
import { remoteTurns } from '../../../benches/clients/remote.js';
import { compare } from '../../../benches/compare.js';
import { toMarkdown } from '../../../benches/report.js';
import { takeTurn } from '../../../benches/turn.js';
import { cycle, type Workload } from '../../../benches/workload.js';
import { launch, script } from '../../support/process.js';

const answers = [Float32Array.of(1, 2), Float32Array.of(3, 4)];
const workload: Workload = {
  models: ['m'],
  output: 'y',
  callers: 4,
  requests: answers.map((data) => ({ x: { datatype: 'FP32', shape: [1, 2], data } })),
  answers,
  tolerance: 1e-4,
};

async function turnAgainst(listener: RequestListener) {
  const server = createServer(listener).listen(0, '127.0.0.1');
  onTestFinished(() => void server.close());
  await once(server, 'listening');
  return remoteTurns({ http: server.address().port, grpc: 0 }, 'HTTP raw bytes', workload, () => 0)(0.05);
}

test.each([
  ["another request's answer", (index: number) => cycle(answers, index + 1)],
  ['a short answer', (index: number) => cycle(answers, index).subarray(1)],
  ['NaN', () => Float32Array.of(Number.NaN, Number.NaN)],
])('a turn fails on %s', async (_, reply) => {
  const send = async (index: number) => () => reply(index);
  await expect(takeTurn([send], workload, 0, () => 0)).rejects.toThrow('wrong answer');
});

test('a turn fails on a refusal, which would otherwise count as a fast answer', async () => {
  await expect(turnAgainst((_, response) => response.writeHead(503).end())).rejects.toThrow(/failed.*503/);
});

test('callers connect again to a server that closes after each reply, however long its headers', async () => {
  const { rows, checked } = await turnAgainst((request, response) => {
    request.pipe(response.writeHead(200, { 'X-Long': 'x'.repeat(3000), 'Content-Length': 8, Connection: 'close' }));
  });
  expect(checked).toBe(Math.min(rows, 32));
});

test('a table has medians and ranges, without the warm-up, and ratios within a round', async () => {
  const contender = (name: string, rates: number[]) => ({
    name,
    measure: async () => ({ rowsPerSecond: rates.shift() }),
  });
  const contenders = [contender('slow', [1, 10, 40, 20]), contender('fast', [1, 20, 80, 40])];
  const rows = await compare(contenders, { seconds: 1, rounds: 3 });
  expect(toMarkdown({ title: 'Rates', columns: ['rowsPerSecond', 'rateRatio', 'p99Ms'], rows }).split('\n')).toEqual([
    'Rates:',
    '',
    '| | Rows/s | Rate ratio | p99 ms |',
    '|---|--:|--:|--:|',
    '| slow | 20 (10 to 40) | 1× | - |',
    '| fast | 40 (20 to 80) | 2× | - |',
  ]);
});

test('a server ends with the run, even if the run is killed', async () => {
  const { child, printed } = launch(
    script(`
      import { Command, nereidLaunch } from './dist/benches/command.js';
      import { freePorts } from './dist/benches/ports.js';
      const ports = await freePorts();
      await new Command(nereidLaunch('model_repository', ports), ports).ready();
      console.log(\`port \${ports.http}.\`);`),
  );
  const [, port] = await printed(/port (\d+)\./);
  child.kill('SIGKILL');
  const isUp = () => fetch(`http://127.0.0.1:${port}/v2`).then(Boolean, () => false);
  await expect.poll(isUp, { timeout: 30_000 }).toBe(false);
});
