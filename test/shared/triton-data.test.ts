/** Against Triton's own schema, examples and config cases, and configs from the field. They are read in place. */

import { cpSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import protobuf from 'protobufjs';
import { describe, expect, test } from 'vitest';
import { configToJson } from '../../ts/config/json.js';
import { parseConfig } from '../../ts/config/parse.js';
import { Report } from '../../ts/diagnostic.js';
import { readText } from '../../ts/files.js';
import { ROOT } from '../support/process.js';
import { diagnose, echo, folder, serve } from '../support/repository.js';

const DATA = join(ROOT, '../shared/data');
const CASES = join(DATA, 'triton/model_config_cases');
const read = (...path: string[]) => readFileSync(join(...path), 'utf8');
const cases = (...groups: string[]) =>
  groups.flatMap((group) => readdirSync(join(CASES, group)).map((name) => `${group}/${name}`));
const expectations = (name: string) =>
  readdirSync(join(CASES, name))
    .filter((file) => file.startsWith('expected'))
    .map((file) => read(CASES, name, file));

function repositoryFor(name: string): string {
  const root = folder();
  cpSync(join(CASES, name), join(root, basename(name)), { recursive: true });
  if (read(CASES, 'EMPTY_VERSION_DIRS.txt').includes(`${name}/1`)) mkdirSync(join(root, basename(name), '1'));
  return root;
}

/** Ours say more, and in places less: a case's message is compared up to where Triton's stops naming the cause. */
function expectAnyOf(name: string, messages: string[]): void {
  const causes = expectations(name)
    .flatMap((text) => text.split('\n'))
    .filter(Boolean)
    .map((line) =>
      line
        .replaceAll('\\', '')
        .replace(
          /^(Invalid (argument|model name)|autofill failed for model '\w+'): |(, try specifying| with no backend in).*/g,
          '',
        ),
    );
  expect(
    causes.some((cause) => messages.some((message) => message.includes(cause))),
    `${messages}\nhas none of\n${causes}`,
  ).toBe(true);
}

async function errorsOf(modelRepository: string, autoCompleteConfig: boolean): Promise<string[]> {
  return (await diagnose({}, { modelRepository, autoCompleteConfig }))
    .filter(({ severity }) => severity === 'error')
    .map(({ message }) => message);
}

test("our schema is Triton's", () => {
  const describeProto = (file: string) => protobuf.parse(read(file), { keepCase: true }).root.toJSON();
  expect(describeProto(join(ROOT, 'proto/model_config.proto'))).toEqual(
    describeProto(join(DATA, 'triton/proto/model_config.proto')),
  );
});

describe('configs from the field', () => {
  const files = readdirSync(join(DATA, 'configs'), { recursive: true }).filter((file) => file.endsWith('.pbtxt'));

  test('are all read, but for templates with their placeholders still in', async () => {
    expect(files.length).toBeGreaterThan(100);
    const problems = [];
    for (const file of files) {
      const report = new Report();
      parseConfig(await readText(join(DATA, 'configs', file)), file, report);
      problems.push(...report.errors.filter(({ code }) => code !== 'unfilled-placeholder'));
    }
    expect(problems).toEqual([]);
  });
});

describe("Triton's cases of invalid configs", () => {
  // These two need a GPU to get as far as its id. gpu-wiring.test.ts covers that rule.
  const strict = cases('noautofill_platform').filter((name) => !/(invalid|negative)_gpu$/.test(name));

  test.each(strict)('%s', async (name) => {
    for (const platform of ['tensorrt_plan', 'onnxruntime_onnx', 'pytorch_libtorch']) {
      const root = repositoryFor(name);
      const config = join(root, basename(name), 'config.pbtxt');
      writeFileSync(config, `${read(config).replace(/^\s*platform:.*/gm, '')}\nplatform: "${platform}"`);
      expectAnyOf(name, await errorsOf(root, false));
    }
  });

  test.each(cases('autofill_noplatform/onnx', 'autofill_noplatform/custom', 'special_cases'))('%s', async (name) => {
    expectAnyOf(name, await errorsOf(repositoryFor(name), !name.endsWith('invalid_platform')));
  });

  test.each(cases('model_metrics/invalid_config'))('%s', async (name) => {
    expectAnyOf(name, await errorsOf(folder(echo('m', { config: read(CASES, name, 'partial.pbtxt') })), true));
  });
});

describe("Triton's cases of completion", () => {
  test.each(cases('autofill_noplatform_success/onnx', 'autofill_noplatform_success/custom'))('%s', async (name) => {
    const served = await (await serve(repositoryFor(name))).get(`/v2/models/${basename(name)}/config`);
    // Recorded on a machine with a GPU.
    const comparable = (config) => (name.endsWith('no_batch') ? config : { ...config, instance_group: undefined });
    const accepted = expectations(name).map((text) =>
      comparable(JSON.parse(configToJson(parseConfig(text, name, new Report())))),
    );
    expect(accepted).toContainEqual(comparable(served));
  });
});

test("Triton's example models add and subtract", async () => {
  const models = ['simple', 'simple_int8', 'simple_string'];
  const { server } = await serve(join(DATA, 'triton/model_repository'), { models });
  for (const name of models) {
    const tensor = (value: number) => ({
      data: Array(16).fill(name === 'simple_string' ? String(value) : value),
      shape: [1, 16],
    });
    const { outputs } = await server.infer(name, { inputs: { INPUT0: tensor(5), INPUT1: tensor(7) } });
    expect([outputs.OUTPUT0.data[15], outputs.OUTPUT1.data[0]].map(Number)).toEqual([12, -2]);
  }
});
