/** ONNX graphs in which a caller's values can make the processor trap, and those that only look like them. */

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { field, integer } from '../../../benches/clients/protobuf.js';
import type { Node } from '../../../benches/onnx.js';
import { inspectFile, onnxGraphOf } from '../../../dist/ts/backends/model-file.js';
import { resolveOptions } from '../../../dist/ts/options/options.js';
import { withEngine } from '../../../dist/ts/server/create.js';
import { ELEMENT, onnx } from '../../support/onnx.js';
import { NEREID, startCommand } from '../../support/process.js';
import { everywhere, inferEverywhere, inferOver, scalars } from '../../support/protocols.js';
import { folder, model } from '../../support/repository.js';
import { workersOf } from '../../support/workers.js';

const LEAST = -(2 ** 31);

const MODULO = onnx({
  inputs: { a: ['INT32', [1]], b: ['INT32', [1]] },
  outputs: { y: ['INT32', [1]] },
  nodes: [['y', 'Mod', ['a', 'b']]],
});

test.runIf(process.platform === 'linux' && process.arch === 'x64').each([
  ['Div', readFileSync(join(import.meta.dirname, '../../fixtures/faults/divide_ints/1/model.onnx')), 3],
  ['Mod', MODULO, 1],
])(
  '%s of the least integer by -1, or by 0, fails only its own request, on every protocol',
  async (operator, file, right) => {
    const root = folder(model('m', file));
    const { child, printed, ...served } = await startCommand([...NEREID, `--model-repository=${root}`]);
    await printed(new RegExp(`runs in worker processes, since a caller's values can crash its integer ${operator}`));
    const infer = (a: number, b: number) => inferEverywhere(served, 'm', scalars('INT32', { a, b }));
    expect(await infer(LEAST, -1)).toEqual(everywhere(expect.stringContaining('SIGFPE')));
    await printed(/m:1 #\d: the worker process was killed by SIGFPE/);
    expect(await inferOver('HTTP', served, 'm', scalars('INT32', { a: 1, b: 0 }))).toEqual(expect.any(String));
    expect(await infer(7, 2)).toEqual(everywhere(right));
    expect(workersOf(child.pid).length).toBeGreaterThan(0);
  },
);

describe('the graph is read', () => {
  /** `i` and `j` are a caller's integers, and `f` its floats. */
  const graph = (nodes: Node[], ...more: Buffer[]) => {
    const constant = (value: bigint): [BigInt64Array, number[]] => [BigInt64Array.of(value), []];
    const base = onnx({
      inputs: { i: ['INT64', ['n']], j: ['INT64', ['n']], f: ['FP32', ['n']] },
      outputs: { y: ['INT64'] },
      constants: { twelve: constant(12n), minusOne: constant(-1n) },
      nodes,
    });
    // Protobuf merges a message that comes twice.
    return Buffer.concat([base, ...more]);
  };
  const node = (output: string, operator: string, inputs: string[], ...more: Buffer[]) => [
    ...inputs.map((name) => field(1, name)),
    field(2, output),
    field(4, operator),
    ...more,
  ];
  const append = (parts: Buffer[]) => field(7, field(1, ...parts));
  const body = (name: string, inputs: string[], outputs: string[], ...nodes: Buffer[][]) => {
    const values = (number: number, names: string[]) => names.map((value) => field(number, field(1, value)));
    const parts = [...nodes.map((each) => field(1, ...each)), ...values(11, inputs), ...values(12, outputs)];
    return field(5, field(1, name), field(6, ...parts));
  };
  const loop = (...nodes: Buffer[][]) =>
    append(node('y', 'Loop', ['twelve', '', 'twelve'], body('body', ['n', 'go', 'v'], ['go', 'next'], ...nodes)));
  const divide = field(
    25,
    ...[field(1, 'Quotient'), field(10, 'own'), field(4, 'p'), field(4, 'q'), field(5, 'r')],
    field(7, ...node('r', 'Div', ['p', 'q'])),
  );
  const callDivide = (...inputs: string[]) => append(node('y', 'Quotient', inputs, field(7, 'own')));
  const minusOne = field(5, field(1, 'value'), field(5, integer(2, ELEMENT.INT64), integer(7, -1)));
  const divisor = (...before: Node[]) => graph([...before, ['y', 'Div', ['twelve', 'd']]]);

  test.each([
    ['a divisor that is cast from floats', 'Div', divisor(['d', 'Cast', ['f'], { to: ELEMENT.INT64 }])],
    ['a divisor that is an index', 'Div', divisor(['d', 'ArgMax', ['f']])],
    ['a divisor that counts values', 'Div', divisor(['found', 'NonZero', ['f']], ['d', 'Size', ['found']])],
    ['a weight of -1', 'Mod', graph([['y', 'Mod', ['i', 'minusOne']]])],
    [
      'a constant of -1',
      'Div',
      graph([], append(node('d', 'Constant', [], minusOne)), append(node('y', 'Div', ['i', 'd']))),
    ],
    [
      'a branch',
      'Mod',
      graph([], append(node('y', 'If', ['c'], body('then_branch', [], ['r'], node('r', 'Mod', ['i', 'j']))))),
    ],
    [
      "a loop's second round",
      'Div',
      graph([], loop(node('q', 'Div', ['twelve', 'v']), node('next', 'Add', ['q', 'i']))),
    ],
    ['a function', 'Div', graph([], callDivide('i', 'j'), divide)],
    ['floats', undefined, graph([['y', 'Div', ['f', 'f']]])],
    ['a harmless constant', undefined, graph([['y', 'Div', ['i', 'twelve']]])],
    ['a shape', undefined, divisor(['d', 'Shape', ['i']])],
    [
      'integers that are cast to floats',
      undefined,
      graph([
        ['d', 'Cast', ['i'], { to: ELEMENT.FP32 }],
        ['y', 'Div', ['f', 'd']],
      ]),
    ],
    ["a loop that reads nothing of a caller's", undefined, graph([], loop(node('next', 'Div', ['twelve', 'v'])))],
    ['a function that is given floats', undefined, graph([], callDivide('f', 'f'), divide)],
  ])('with %s: %s', async (_, operator, file) => {
    const path = join(folder({ 'model.onnx': file }), 'model.onnx');
    const { trap } = onnxGraphOf(await withEngine(resolveOptions({}), (engine) => inspectFile(engine, path)));
    expect(trap ?? undefined).toBe(operator);
  });
});
