/** Against Triton's own schema, examples and config cases, and configs from the field. They are read in place. */

import { cpSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import protobuf from 'protobufjs';
import { describe, expect, test } from 'vitest';
import { createContext } from '../../ts/backends/context.js';
import { DiagnosticCollector } from '../../ts/base/diagnostic.js';
import { configToJson } from '../../ts/config/json.js';
import { parseConfig } from '../../ts/config/parse.js';
import { resolveOptions } from '../../ts/options/options.js';
import { withEngine } from '../../ts/server/create.js';
import { checkConfigFile } from '../../ts/tools/doctor/config.js';
import { NEREID, ROOT, startCommand } from '../support/process.js';
import { diagnose, echo, folder, serve } from '../support/repository.js';

const DATA = join(ROOT, '../shared/data');
const CASES = join(DATA, 'triton/model_config_cases');
const read = (...path: string[]) => readFileSync(join(...path), 'utf8');
const cases = (...groups: string[]) =>
  groups.flatMap((group) => readdirSync(join(CASES, group)).map((name) => `${group}/${name}`));
const expectations = (name: string) =>
  readdirSync(join(CASES, name), { recursive: true })
    .filter((file) => basename(file).startsWith('expected'))
    .map((file) => read(CASES, name, file));

/** A case is one model, or else a whole repository. */
function repositoryFor(name: string): string {
  const root = folder();
  const empty = read(CASES, 'EMPTY_VERSION_DIRS.txt')
    .split('\n')
    .filter((path) => path.startsWith(`${name}/`));
  const isModel =
    empty.includes(`${name}/1`) || readdirSync(join(CASES, name)).some((it) => /^(config.pbtxt|\d+)$/.test(it));
  const home = isModel ? join(root, basename(name)) : root;
  cpSync(join(CASES, name), home, { recursive: true });
  for (const path of empty) mkdirSync(join(home, path.slice(name.length)), { recursive: true });
  return root;
}

const TWO_STREAMS = 'autofill_noplatform/ensemble/invalid_decoupled_branching_2';

/** The cases that we refuse for the same cause, in other words. */
const OUR_WORDS = {
  no_version: 'it has no version folder',
  circular_dependency: 'circular dependency between ensembles: circular_dependency → circular_dependency_2',
  self_circular_dependency:
    'circular dependency between ensembles: self_circular_dependency → self_circular_dependency',
  ensemble_scheduling_no_set: 'ensemble scheduling must be set',
  has_backend: "must have platform type 'ensemble' and empty backend type",
  model_warm_up_set: 'model_warmup can not be specified',
  unreachable_input: "input 'data_2' for ensemble 'unreachable_input' is not used",
  unreachable_output: "output 'prob_2' for ensemble 'unreachable_output' is not written",
  unreachable_output_2: "form a cycle: 'prob_2' → 'prob_2'",
  unreachable_output_3: "'not_written_tensor', which 'fp32_dim1_batch4' reads, is not written",
};

/** Ours say more, and in places less: a case's message is compared up to where Triton's stops naming the cause. */
function expectAnyOf(name: string, messages: string[]): void {
  const causes = (basename(name) in OUR_WORDS ? [OUR_WORDS[basename(name)]] : expectations(name))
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

  test('all pass `doctor`', async () => {
    expect(files.length).toBeGreaterThan(100);
    const settings = resolveOptions({});
    const refused = await withEngine(settings, async (engine) => {
      const [context, found] = [await createContext(engine, settings), {}];
      for (const file of files) {
        const report = new DiagnosticCollector();
        await checkConfigFile(join(DATA, 'configs', file), context, report);
        if (report.failed) found[file] = report.errors;
      }
      return found;
    });
    expect(refused).toEqual({});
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

  test.each(
    cases(
      ...['onnx', 'custom', 'common', 'ensemble'].map((group) => `autofill_noplatform/${group}`),
      'special_cases',
    ).filter((name) => name !== TWO_STREAMS),
  )('%s', async (name) => {
    expectAnyOf(name, await errorsOf(repositoryFor(name), !name.endsWith('invalid_platform')));
  });

  test('an ensemble may give outputs from two streams, as docs/reference/compatibility.md says', async () => {
    expect(await errorsOf(repositoryFor(TWO_STREAMS), true)).toEqual([]);
  });

  test.each(cases('model_metrics/invalid_config'))('%s', async (name) => {
    expectAnyOf(name, await errorsOf(folder(echo('m', { config: read(CASES, name, 'partial.pbtxt') })), true));
  });
});

test.each([
  ['cli_deprecation', ['--strict-model-config=true']],
  ['cli_override', ['--disable-auto-complete-config', '--strict-model-config=false']],
])("Triton's message in %s", async (name, flags) => {
  const { child, ended } = await startCommand([...NEREID, `--model-repository=${folder(echo('m'))}`, ...flags]);
  child.kill('SIGTERM');
  expect((await ended).output).toContain(read(CASES, 'cli_messages', name, 'expected').trim());
});

describe("Triton's cases of completion", () => {
  test.each(cases(...['onnx', 'custom', 'ensemble'].map((group) => `autofill_noplatform_success/${group}`)))(
    '%s',
    async (name) => {
      const served = await (await serve(repositoryFor(name))).get(`/v2/models/${basename(name)}/config`);
      // Recorded on a machine with a GPU.
      const comparable = (config) => (name.endsWith('no_batch') ? config : { ...config, instance_group: undefined });
      const accepted = expectations(name).map((text) =>
        comparable(JSON.parse(configToJson(parseConfig(text, name, new DiagnosticCollector())))),
      );
      expect(accepted).toContainEqual(comparable(served));
    },
  );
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
