/** The `fil` backend, against the answers of XGBoost, LightGBM and scikit-learn. */

import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { launch, NEREID } from '../support/process.js';
import { generate, largestDifference } from '../support/python.js';
import { diagnose, folder, parameter, serve } from '../support/repository.js';
import { ISOLATED } from '../support/workers.js';

const FEATURES = 6;
const ROWS = 200;
const TOLERANCE = 1e-5;

let saved: string;
let rows: Float32Array;
let answers: Record<string, { scores: number[]; shap: number[]; classes: number[] }>;

beforeAll(async () => {
  saved = mkdtempSync(join(tmpdir(), 'nereid-test-'));
  const printed = JSON.parse(await generate('runtimes/tree_models.py', [saved], { folder: saved }));
  rows = Float32Array.from(printed.rows, (value: number | null) => value ?? Number.NaN);
  answers = printed.answers;
  return () => rmSync(saved, { recursive: true });
});

const file = (name: string) => readFileSync(join(saved, name));

const tensor = (side: string, name: string, dims: number | string) =>
  `${side} { name: "${name}" data_type: TYPE_FP32 dims: [${dims}] }`;

const settings = (parameters: Record<string, string | number>) =>
  Object.entries(parameters)
    .map(([key, value]) => parameter(key, value))
    .join(' ');

function fil(name: string, config = '', content: string | Uint8Array = file(name)) {
  return {
    [`m/1/${name}`]: content,
    'm/config.pbtxt': `backend: "fil" max_batch_size: 4096 default_model_filename: "${name}" ${config}`,
  };
}

async function predict(server, { model = 'm', output = 'output__0', data = rows } = {}) {
  const { outputs } = await server.infer(model, {
    inputs: { input__0: { data, shape: [data.length / FEATURES, FEATURES] } },
  });
  return { values: [...outputs[output].data], shape: outputs[output].shape };
}

const nereid = (cwd: string, ...args: string[]) =>
  launch([...NEREID, ...args], { cwd, env: { PIP_NO_INDEX: '1' } }).ended;

describe("the libraries' answers, with missing values and categories", () => {
  test.each([
    ...['regressor.json', 'binary.ubj', 'multiclass.json', 'poisson.ubj', 'dart.json', 'two-targets.json'],
    ...['regressor.txt', 'binary.txt', 'multiclass.txt', 'one-versus-all.txt', 'forest.txt', 'zero-is-missing.txt'],
    ...['forest-regressor.tl', 'histogram-regressor.tl'],
  ])('%s predicts as its library does', async (name) => {
    const { server } = await serve(fil(name));
    expect(largestDifference((await predict(server)).values, answers[name].scores)).toBeLessThan(TOLERANCE);
  });

  test.each(['forest-binary.tl', 'extra-multiclass.tl', 'histogram-binary.tl', 'histogram-multiclass.tl'])(
    "%s gives scikit-learn's probabilities and classes",
    async (name) => {
      const scoring = await serve(fil(name, settings({ is_classifier: 'true', predict_proba: 'true' })));
      expect(largestDifference((await predict(scoring.server)).values, answers[name].scores)).toBeLessThan(TOLERANCE);
      const classifying = await serve(fil(name, settings({ is_classifier: 'true' })));
      expect(await predict(classifying.server)).toEqual({ values: answers[name].classes, shape: [ROWS, 1] });
    },
  );

  test.each([
    ['binary.ubj', [7]],
    ['multiclass.json', [3, 7]],
    ['multiclass.txt', [3, 7]],
    ['zero-is-missing.txt', [7]],
  ])('%s gives its Shapley values', async (name, dims) => {
    const { server } = await serve(fil(name, tensor('output', 'treeshap_output', dims.join())));
    const { values, shape } = await predict(server, { output: 'treeshap_output' });
    expect(shape).toEqual([ROWS, ...dims]);
    expect(largestDifference(values, answers[name].shap)).toBeLessThan(TOLERANCE);
  });

  test("a forest's Shapley values add up to its probabilities", async () => {
    const { server } = await serve(fil('extra-multiclass.tl', tensor('output', 'treeshap_output', '3, 7')));
    const { values } = await predict(server, { output: 'treeshap_output' });
    const { scores } = answers['extra-multiclass.tl'];
    const sums = scores.map((_, at) => values.slice(7 * at, 7 * at + 7).reduce((sum, value) => sum + value));
    expect(largestDifference(sums, scores)).toBeLessThan(TOLERANCE);
  });

  test('a batch that threads divide keeps its order', async () => {
    const { server } = await serve(fil('multiclass.txt', parameter('cpu_nthread', 3)));
    const repeated = <T>(values: T[]) => Array.from({ length: 7 }, () => values).flat();
    const { values } = await predict(server, { data: Float32Array.from(repeated([...rows])) });
    expect(largestDifference(values, repeated(answers['multiclass.txt'].scores))).toBeLessThan(TOLERANCE);
  });

  test.each(['xgboost.model', 'checkpoint.tl'])('%s in a format that its library no longer writes', async (name) => {
    const fixture = (path: string) => readFileSync(new URL(`old-trees/${path}`, import.meta.url));
    const { row, scores } = JSON.parse(fixture('answer.json').toString());
    const { server } = await serve({ [`m/1/${name}`]: fixture(name) });
    const { values } = await predict(server, { data: Float32Array.from(row) });
    expect(largestDifference(values, scores)).toBeLessThan(TOLERANCE);
  });

  test('a file with no config takes a table of rows', async () => {
    const { server } = await serve({ 'm/1/model.json': file('regressor.json') });
    const { values, shape } = await predict(server);
    expect(shape).toEqual([ROWS, 1]);
    expect(largestDifference(values, answers['regressor.json'].scores)).toBeLessThan(TOLERANCE);
  });
});

describe("Triton's repositories", () => {
  const io = (width: number) => `${tensor('input', 'input__0', FEATURES)} ${tensor('output', 'output__0', width)}`;

  test.each([
    ['xgboost_json', 'xgboost.json', 'regressor.json'],
    ['xgboost_ubj', 'xgboost.ubj', 'poisson.ubj'],
    // XGBoost 2.1 and later write UBJSON under this name.
    ['xgboost', 'xgboost.model', 'poisson.ubj'],
    ['lightgbm', 'model.txt', 'regressor.txt'],
    ['treelite_checkpoint', 'checkpoint.tl', 'forest-regressor.tl'],
  ])('model_type %s reads %s', async (model_type, name, source) => {
    const { server } = await serve({
      'm/1/xgboost.model': file('dart.json'),
      [`m/1/${name}`]: file(source),
      'm/config.pbtxt': `backend: "fil" max_batch_size: 256 ${io(1)} instance_group { kind: KIND_AUTO }
        ${settings({ model_type, is_classifier: 'false', layout: 'layered', chunk_size: 4, transfer_threshold: 2 })}`,
    });
    expect(server.models[0].diagnostics).toEqual([]);
    expect(largestDifference((await predict(server)).values, answers[source].scores)).toBeLessThan(TOLERANCE);
  });

  test('an old config for a GPU runs on the CPU, with its threshold', async () => {
    const old = { output_class: 'true', threshold: 0.9, algo: 'ALGO_AUTO', storage_type: 'AUTO', blocks_per_sm: 0 };
    const { server } = await serve(
      fil('binary.ubj', `${io(1)} instance_group { kind: KIND_GPU gpus: 1 } ${settings(old)}`),
    );
    expect(server.models[0].diagnostics).toMatchObject([{ message: expect.stringContaining('run on the CPU') }]);
    const values = answers['binary.ubj'].scores.map((score) => Number(score > 0.9));
    expect(await predict(server)).toEqual({ values, shape: [ROWS] });
  });

  test.each([1, 2])('a binary classifier gives %d probabilities, as its dims say', async (width) => {
    const { server } = await serve(
      fil('binary.txt', io(width) + settings({ output_class: 'true', predict_proba: 'true' })),
    );
    const expected = answers['binary.txt'].scores.flatMap((score) => [1 - score, score].slice(-width));
    expect(largestDifference((await predict(server)).values, expected)).toBeLessThan(TOLERANCE);
  });

  test.each([-1, 1])('a config with no max_batch_size may give its output the dims [%d]', async (size) => {
    const config = `backend: "fil" ${tensor('input', 'input__0', '-1, 6')} ${tensor('output', 'output__0', size)}`;
    const { server } = await serve({ 'm/1/model.txt': file('regressor.txt'), 'm/config.pbtxt': config });
    expect((await predict(server)).shape).toEqual([ROWS]);
  });

  test('a model serves in a process of its own', async () => {
    const { server } = await serve(fil('regressor.json', ISOLATED));
    expect(largestDifference((await predict(server)).values, answers['regressor.json'].scores)).toBeLessThan(TOLERANCE);
  });

  test('a later step of an ensemble takes its one column', async () => {
    const step = (name: string, inputs: string, outputs: string) =>
      `step { model_name: "${name}" model_version: -1 input_map { ${inputs} } output_map { ${outputs} } }`;
    const { server } = await serve({
      ...fil('regressor.json'),
      'same/1/.keep': '',
      'same/config.pbtxt': `backend: "identity" max_batch_size: 256 ${tensor('input', 'x', 1)} ${tensor('output', 'y', 1)}`,
      'both/config.pbtxt': `platform: "ensemble" max_batch_size: 256 ${io(1)} ensemble_scheduling {
        ${step('m', 'key: "input__0" value: "input__0"', 'key: "output__0" value: "score"')}
        ${step('same', 'key: "x" value: "score"', 'key: "y" value: "output__0"')} }`,
    });
    const { values } = await predict(server, { model: 'both' });
    expect(largestDifference(values, answers['regressor.json'].scores)).toBeLessThan(TOLERANCE);
  });
});

describe('mistakes', () => {
  const outOfRange = () => fil('a.json', '', `${file('regressor.json')}`.replace(/(?<="split_indices":\[)\d+/, '6'));
  const half = (name: string) => fil(name, '', file(name).subarray(0, file(name).length / 2));

  test.each([
    ['a pickle with no config', () => ({ 'm/1/model.pkl': file('model.pkl') }), 'Python pickle', 'treelite.sklearn'],
    [
      'a pickle beside a config',
      () => ({ 'm/1/model.pkl': file('model.pkl'), 'm/config.pbtxt': 'backend: "fil"' }),
      'Python pickle',
      'save_model',
    ],
    ["a pickle under a model's name", () => ({ 'm/1/xgboost.json': file('model.pkl') }), 'Python pickle', 'save_model'],
    ['too few features', () => fil('regressor.txt', tensor('input', 'input__0', 5)), 'shape [-1,6]', 'dims: [6]'],
    ['too few classes', () => fil('multiclass.txt', tensor('output', 'output__0', 1)), 'shape [-1,3]', 'dims: [3]'],
    ['linear trees', () => fil('linear.txt'), 'linear', 'Python model'],
    ['a feature out of range', outOfRange, 'a feature that it lacks', 'again'],
    ['a loop', () => fil('looped.tl'), 'has a loop', 'again'],
    ['half a LightGBM file', () => half('regressor.txt'), 'cut off', 'again'],
    ['half a JSON file', () => half('regressor.json'), 'could not be parsed', 'again'],
    ['half a checkpoint', () => half('forest-regressor.tl'), 'cut off', 'again'],
  ])('%s', async (_, files, message, fix) => {
    expect(await diagnose(files())).toMatchObject([
      {
        severity: 'error',
        message: expect.stringContaining(message),
        fix: expect.stringContaining(fix),
      },
    ]);
  });

  test('an unknown model_type is told the known ones', async () => {
    expect(await diagnose(fil('regressor.txt', parameter('model_type', 'catboost')))).toMatchObject([
      { message: expect.stringContaining('xgboost_json, xgboost_ubj, lightgbm') },
    ]);
  });

  test('a field from a later XGBoost is refused, until the config allows it', async () => {
    const later = file('regressor.json').toString().replace('"gradient_booster"', '"novel":1,$&');
    expect(await diagnose(fil('a.json', '', later))).toMatchObject([
      { fix: expect.stringContaining('xgboost_allow_unknown_field') },
    ]);
    expect(await diagnose(fil('a.json', parameter('xgboost_allow_unknown_field', 'true'), later))).toEqual([]);
  });
});

describe('commands', () => {
  test('inspect and init go by the contents, and the entry serves', async () => {
    const cwd = folder({ 'churn.bin': file('multiclass.txt') });
    expect((await nereid(cwd, 'inspect', 'churn.bin')).output).toMatch(/a LightGBM model.*\[-1, 6\].*\[-1, 3\]/s);
    const { code, output } = await nereid(cwd, 'init', 'churn.bin', '--model-repository=models');
    expect(code, output).toBe(0);
    const { server } = await serve(join(cwd, 'models'));
    const { values } = await predict(server, { model: 'churn' });
    expect(largestDifference(values, answers['multiclass.txt'].scores)).toBeLessThan(TOLERANCE);
  });

  test('a model that stopped early gets a warning, whose fix gives the answers of its best rounds', async () => {
    expect(await diagnose(fil('stopped.ubj'))).toMatchObject([
      { severity: 'warning', fix: expect.stringContaining('best_iteration') },
    ]);
    const { server } = await serve(fil('best-rounds.json'));
    expect(server.models[0].diagnostics).toEqual([]);
    const { values } = await predict(server);
    expect(largestDifference(values, answers['best-rounds.json'].scores)).toBeLessThan(TOLERANCE);
  });

  test('doctor names the runtime', async () => {
    expect((await nereid(folder(fil('regressor.txt')), 'doctor', '.')).output).toMatch(/^Treelite +4\.\d+\.\d+ at /m);
  });

  test.each([
    ['multiclass.json', {}, 'scores'],
    ['histogram-binary.tl', { is_classifier: 'true', predict_proba: 'true' }, 'scores'],
    ['extra-multiclass.tl', { is_classifier: 'true' }, 'classes'],
    ['regressor.txt', {}, 'scores'],
  ])("optimize makes ONNX of %s, which gives the library's answers", async (name, parameters, wanted) => {
    const cwd = folder(fil(name, `instance_group { kind: KIND_GPU } ${settings(parameters)}`));
    const flags = ['--model-repository=.', '--duration=0.02', '--output=fast', '--choose=onnxruntime-fp32'];
    const { code, output } = await nereid(cwd, 'optimize', 'm', ...flags);
    expect(code, output).toBe(0);
    const { server } = await serve(cwd);
    const { values } = await predict(server, { model: 'fast' });
    expect(largestDifference(values, answers[name][wanted])).toBeLessThan(TOLERANCE);
  });
});
