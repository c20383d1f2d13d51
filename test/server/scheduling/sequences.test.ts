import { createClient } from 'nereid-server/client';
import { describe, expect, onTestFinished, test } from 'vitest';
import { floatsOf, grpcClient, rowMessage } from '../../support/grpc.js';
import { pending } from '../../support/metrics.js';
import { onnx } from '../../support/onnx.js';
import { diagnose, ensemble, model, row, serve } from '../../support/repository.js';
import { openSocket, rowText } from '../../support/socket.js';

const ONE = ['FP32', ['batch', 1]];
const LONG = 'max_sequence_idle_microseconds: 600000000';

/** y = total = 10 × before + x, so that an answer spells out its whole sequence. */
const DIGITS = onnx({
  inputs: { x: ONE, before: ONE },
  outputs: { y: ONE, total: ONE },
  nodes: [
    ['shifted', 'Mul', ['before', 'ten']],
    ['total', 'Add', ['shifted', 'x']],
    ['y', 'Identity', ['total']],
  ],
  constants: { ten: [Float32Array.of(10), []] },
});

function digits(batching = LONG, { rows = 2, instances = 1, initial = '' } = {}) {
  const state = `state { input_name: "before" output_name: "total" data_type: TYPE_FP32 dims: 1 ${initial} }`;
  return model(
    'm',
    DIGITS,
    `max_batch_size: ${rows} instance_group { count: ${instances} } sequence_batching { ${batching} ${state} }`,
  );
}

const send = (caller, id, x: number, flags = {}, more = {}, name = 'm') =>
  caller.infer(name, { ...row(x), sequence: { id, ...flags }, ...more }).then(
    ({ outputs }) => outputs.y.data[0],
    ({ message }) => message,
  );
const [START, END, NOT_STARTED] = [
  { start: true },
  { end: true },
  expect.stringContaining('must specify the START flag'),
];

test.each([
  'direct { max_queue_delay_microseconds: 20000 minimum_slot_utilization: 1 }',
  'oldest { max_queue_delay_microseconds: 20000 max_candidate_sequences: 3 }',
])('%s keeps each state to its own sequence', async (strategy) => {
  const { server, batches, get } = await serve(digits(`${LONG} ${strategy}`, { instances: 2 }));
  const spell = async (number: number) => {
    const all = [...String(number)];
    const flags = (index: number) => ({ start: index === 0, end: index === all.length - 1 });
    return (await Promise.all(all.map((digit, index) => send(server, number, Number(digit), flags(index))))).at(-1);
  };
  const numbers = Array.from({ length: 100 }, (_, index) => 1 + index * 79_193);
  expect(await Promise.all(numbers.map(spell))).toEqual(numbers);
  expect(Object.keys(await batches('m'))).toContain('2');
  expect(await get('/v2/models/m')).toMatchObject({ inputs: [{ name: 'x' }], outputs: [{ name: 'y' }] });
});

test('a sequence may cross protocols and ensembles, start anew, and begin from a file', async () => {
  const initial = 'initial_state { name: "nine" data_type: TYPE_FP32 dims: 1 data_file: "nine" }';
  const { server, url, grpc } = await serve({
    ...digits(LONG, { initial }),
    'm/initial_state/nine': new Uint8Array(Float32Array.of(9).buffer),
    ...ensemble('e', ['x FP32 1'], ['y FP32 1'], [['m', { x: 'x' }, { y: 'y' }]], 'max_batch_size: 1'),
  });
  const [client, id] = [createClient(url), 2n ** 63n + 1n];
  onTestFinished(() => client.close());
  expect([await send(server, id, 1, START), await send(client, id, 2), await send(server, id, 3, {}, {}, 'e')]).toEqual(
    [91, 912, 9123],
  );
  const parameters = { sequence_id: { uint64_param: String(id) } };
  expect(floatsOf(await grpcClient(grpc).call('ModelInfer', { ...rowMessage('m', 4), parameters }))).toEqual([91234]);
  expect([await send(server, id - 1n, 5), await send(server, id, 5, START)]).toEqual([NOT_STARTED, 95]);
  expect([await send(server, id, 6, END), await send(server, id, 7)]).toEqual([956, NOT_STARTED]);
});

test('the direct batcher keeps rows, and tells the model which are real', async () => {
  const control = (name: string, how = 'int32_false_true: [0, 1]') =>
    `control_input { name: "${name}" control { kind: CONTROL_SEQUENCE_${name} ${how} } }`;
  const controls = [control('START'), control('END'), control('READY'), control('CORRID', 'data_type: TYPE_UINT32')];
  const { server } = await serve({
    'm/config.pbtxt': `max_batch_size: 4 sequence_batching { ${LONG} ${controls.join(' ')} }`,
    'm/1/model.js': `const one = (datatype) => ({ datatype, dims: [1] });
      export default {
        inputs: { x: one('FP32'), START: one('INT32'), END: one('INT32'), READY: one('INT32'), CORRID: one('UINT32') },
        outputs: { y: one('BYTES') },
        execute({ x, ...controls }) {
          const seen = Object.entries(controls).map(([name, { data }]) => name + ' ' + data.join('')).join(', ');
          return { y: [...x.data].map(() => seen) };
        },
      };`,
  });
  for (const id of [5, 6]) await send(server, id, 0, START);
  expect(await send(server, 7, 0, START)).toBe('START 001, END 000, READY 001, CORRID 007');
  expect(await send(server, 6, 0, END)).toBe('START 00, END 01, READY 01, CORRID 06');
  expect(await send(server, 8, 0, START)).toBe('START 01, END 00, READY 01, CORRID 08');
  expect(await send(server, 'text', 0, START)).toContain('takes an integer');
});

test('with no slot free, a sequence waits for one, or for its timeout', async () => {
  const { server, metricsUrl } = await serve(digits(LONG, { rows: 1 }));
  await send(server, 'a', 1, START);
  const waiting = [send(server, 'b', 2, START), send(server, 'b', 3)];
  expect(await send(server, 'c', 4, START, { queueTimeoutMs: 10 })).toContain('timeout of the corresponding sequence');
  expect(await pending(metricsUrl)()).toBe(2);
  expect([await send(server, 'a', 5, END), ...(await Promise.all(waiting))]).toEqual([15, 2, 23]);
});

test('an idle sequence loses its slot', async () => {
  const { server } = await serve(digits('max_sequence_idle_microseconds: 50000', { rows: 1 }));
  expect([await send(server, 1, 1, START), await send(server, 2, 2, START), await send(server, 1, 3)]).toEqual([
    1,
    2,
    NOT_STARTED,
  ]);
});

test('closing a WebSocket ends its sequences, and no others', async () => {
  const { server, url } = await serve(digits());
  const { socket, ask } = await openSocket(url);
  await ask({ ...rowText('a', 'm', 1), parameters: { sequence_id: 1, sequence_start: true } });
  await send(server, 2, 2, START);
  const third = send(server, 3, 3, START);
  socket.close();
  expect([await third, await send(server, 1, 4), await send(server, 2, 5)]).toEqual([3, NOT_STARTED, 25]);
});

test('closing the server runs the sequences that wait for a slot', async () => {
  const { server } = await serve(digits(LONG, { rows: 1 }));
  const answers = [1, 2, 3].map((id) => send(server, id, id, START));
  await server.close();
  expect(await Promise.all(answers)).toEqual([1, 2, 3]);
});

describe('behind a step that may reorder requests', () => {
  const steps = [
    ['first', { x: 'x' }, { y: 'middle' }],
    ['m', { x: 'middle' }, { y: 'y' }],
  ];
  const files = {
    ...digits(),
    ...ensemble('e', ['x FP32 1'], ['y FP32 1'], steps, 'max_batch_size: 1'),
    // The smaller the digit, the longer it takes.
    'first/1/model.js': `const one = { datatype: 'FP32', dims: [1] };
      export default { maxBatchSize: 1, concurrency: 9, inputs: { x: one }, outputs: { y: one },
        execute: ({ x }) => new Promise((resolve) => setTimeout(resolve, 100 - 20 * x.data[0], { y: x.data })) };`,
  };

  test('a sequence keeps its order, also while the server closes', async () => {
    const { server } = await serve(files);
    const answers = [1, 2, 3, 4].map((x) => send(server, 1, x, { start: x === 1 }, {}, 'e'));
    await server.close();
    expect(await Promise.all(answers)).toEqual([1, 12, 123, 1234]);
  });

  test('a cancel ends the sequence, and leaves no gap in it', async () => {
    const { server } = await serve(files);
    const abort = new AbortController();
    const first = send(server, 1, 1, START, {}, 'e');
    server.infer('e', { ...row(2), sequence: { id: 1 } }, { signal: abort.signal }).catch(() => {});
    const third = send(server, 1, 3, {}, {}, 'e');
    abort.abort();
    expect([await first, await third]).toEqual([1, NOT_STARTED]);
  });
});

test("a failed batch tells no sequence of another's data, and a restart ends them all", async () => {
  const { server } = await serve({
    'm/config.pbtxt': `max_batch_size: 2 sequence_batching { ${LONG} oldest { max_queue_delay_microseconds: 200000 } }`,
    'm/1/model.js': `const one = { datatype: 'FP32', dims: [1] };
      export default { inputs: { x: one }, outputs: { y: one }, execute({ x }) {
        if (x.data.includes(13)) throw new Error('secret');
        return x.data.includes(66) ? process.exit() : { y: x.data };
      } };`,
  });
  for (const message of await Promise.all([send(server, 1, 1, START), send(server, 2, 13, START)]))
    expect(message).toContain('shared with other sequences');
  expect(await send(server, 2, 66)).toContain('its thread stopped');
  await expect.poll(() => send(server, 1, 1), { timeout: 20_000 }).toEqual(NOT_STARTED);
});

test('a request needs an id and one row, and cannot name the state', async () => {
  const { server } = await serve(digits());
  await expect(server.infer('m', row(1))).rejects.toThrow('must specify a non-zero or non-empty correlation ID');
  expect(await send(server, 1, 0, START, { inputs: { x: { data: [1, 2], shape: [2, 1] } } })).toContain('batch-size 1');
  expect(await send(server, 1, 0, START, { outputs: ['total'] })).toContain("unexpected inference output 'total'");
});

test('a control that the model lacks is named at load', async () => {
  const control = 'control_input { name: "START" control { kind: CONTROL_SEQUENCE_START fp32_false_true: [0, 1] } }';
  expect(await diagnose(digits(control))).toMatchObject([{ message: "input 'START' of model 'm' is not in its file" }]);
});
