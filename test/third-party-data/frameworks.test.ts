/** Triton's OpenVINO config cases, and the GraphDefs of its release 19.05. They are read in place. */

import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { DiagnosticCollector } from '../../ts/base/diagnostic.js';
import { configToJson } from '../../ts/config/json.js';
import { parseConfig } from '../../ts/config/parse.js';
import { frameworkPaths } from '../support/frameworks.js';
import { ROOT } from '../support/process.js';
import { diagnose, serve } from '../support/repository.js';

const DATA = join(ROOT, '../shared/data/triton');
const INVALID = join(DATA, 'model_config_cases/autofill_noplatform/openvino');
const COMPLETED = join(DATA, 'model_config_cases/autofill_noplatform_success/openvino');
const OLD = join(DATA, 'model_repository-19.05');
const runtimePaths = frameworkPaths();

test.each(readdirSync(INVALID))("OpenVINO's %s is refused in Triton's words", async (name) => {
  const expected = readFileSync(join(INVALID, name, 'expected'), 'utf8')
    .replaceAll('\\', '')
    .trim();
  const diagnostics = await diagnose({}, { modelRepository: INVALID, models: [name], runtimePaths });
  expect(diagnostics).toContainEqual(expect.objectContaining({ severity: 'error', message: expected }));
});

test.each(readdirSync(COMPLETED))("OpenVINO's %s is completed as Triton does, and runs", async (name) => {
  const { server, get } = await serve(COMPLETED, { models: [name], runtimePaths });
  const accepted = readdirSync(join(COMPLETED, name))
    .filter((file) => file.startsWith('expected'))
    .map((file) => parseConfig(readFileSync(join(COMPLETED, name, file), 'utf8'), file, new DiagnosticCollector()))
    .map((config) => JSON.parse(configToJson(config)));
  expect(accepted).toContainEqual(await get(`/v2/models/${name}/config`));

  const rows = name === 'dynamic_batch' ? 3 : 1;
  const tensor = (value: number) => ({ data: Array(4 * rows).fill(value), shape: [rows, 4] });
  const inputs = { 'Func/PartitionedCall/input/_0:0': tensor(5), input1: tensor(7) };
  const { outputs } = await server.infer(name, { inputs });
  expect([...outputs['Func/PartitionedCall/output/_2:0'].data]).toEqual(tensor(12).data);
  expect([...outputs['Func/PartitionedCall/output/_3:0'].data]).toEqual(tensor(-2).data);
});

test.each([
  ['simple', Number],
  ['simple_string', String],
])("19.05's GraphDef %s adds and subtracts", async (name, element) => {
  const { server } = await serve(OLD, { models: [name], runtimePaths });
  const counting = Array.from({ length: 16 }, (_, index) => index);
  const tensor = (values: number[]) => ({ data: values.map(element), shape: [1, 16] });
  const { outputs } = await server.infer(name, {
    inputs: { INPUT0: tensor(counting), INPUT1: tensor(Array(16).fill(1)) },
  });
  expect([...outputs.OUTPUT0.data].map(Number)).toEqual(counting.map((value) => value + 1));
  expect([...outputs.OUTPUT1.data].map(Number)).toEqual(counting.map((value) => value - 1));
});
