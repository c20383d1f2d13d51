import { availableParallelism } from 'node:os';
import { delimiter, join } from 'node:path';
import { defineConfig } from 'vitest/config';
import { BaseSequencer, type TestSpecification } from 'vitest/node';

const MINUTE = 60_000;

/** The files whose results depend on Node's version. CI runs them on the newest Node too. */
const NODE_DEPENDENT = [
  'test/server/api/{http,http-framing,http-threads,websocket,streams,client,library}.test.ts',
  'test/server/backends/{javascript,crashes}.test.ts',
  'test/server/cli/serve.test.ts',
  'test/server/control/exit-delay.test.ts',
  'test/stress/exits.test.ts',
];

/** The files that take longest. They start first, so that a suite does not end with one of them running alone. */
const SLOW_FILES = [
  'runtimes/packaging',
  'runtimes/benches',
  'runtimes/pipelines',
  'runtimes/tensorrt',
  'runtimes/frameworks',
  'gpu-simulated/checks',
  'storage/stores',
  'clients/python',
  'clients/console',
  'clients/web-frameworks',
  'deploy/image',
  'deploy/release',
  'backends/tensorrt',
  'backends/isolation',
  'backends/hangs',
  'api/stalls',
  'control/reloads',
  'cli/pull',
  'server/docs',
  'scheduling/random-graphs',
  'stress/exits',
];

class SlowFilesFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const isSlow = ({ moduleId }: TestSpecification) =>
      SLOW_FILES.some((name) => moduleId.endsWith(`/${name}.test.ts`));
    const sorted = await super.sort(files);
    return [...sorted.filter(isSlow), ...sorted.filter((file) => !isSlow(file))];
  }
}

function project(name: string, include: string[], timeout: number, env: Record<string, string> = {}) {
  return {
    test: {
      name,
      include,
      testTimeout: timeout,
      hookTimeout: timeout,
      // The default of one second is too short while other test files share the cores.
      expect: { poll: { timeout: MINUTE / 2 } },
      // A real GPU is for `npm run check:gpu`. These see none, so that they give the same result on every machine.
      env: { CUDA_VISIBLE_DEVICES: '', CONDA_PREFIX: '', ...env },
      server: { deps: { external: [/\/dist\//] } },
    },
  };
}

const NO_PYTHON = { VIRTUAL_ENV: '' };

/** For suites that talk only to loopback. Node 20 parses every extra certificate at each start, which takes 0.1 s. */
const OFFLINE = { ...NO_PYTHON, NODE_EXTRA_CA_CERTS: '' };

/** Also hides the machine's own `python3`, whose packages a server would search for runtimes. */
const NODE_ONLY = {
  ...OFFLINE,
  PATH: join(import.meta.dirname, 'test/support/no-python') + delimiter + process.env.PATH,
};

export default defineConfig({
  test: {
    // More workers than a small machine has cores, since most tests wait on timers and child processes.
    maxWorkers: Math.max(4, availableParallelism() - 1),
    sequence: { sequencer: SlowFilesFirst },
    // This reporter prints each file's time, which .ci/run collects.
    reporters: ['default'],
    projects: [
      project('core', ['test/{unit,server}/**/*.test.ts'], 3 * MINUTE, NODE_ONLY),
      project('newest-node', NODE_DEPENDENT, 3 * MINUTE, OFFLINE),
      project('stress', ['test/stress/*.test.ts'], 3 * MINUTE, OFFLINE),
      project('third-party-data', ['test/third-party-data/*.test.ts'], 3 * MINUTE, NO_PYTHON),
      project('clients', ['test/clients/*.test.ts'], 5 * MINUTE),
      project('deploy', ['test/deploy/*.test.ts'], 10 * MINUTE, NO_PYTHON),
      project('gpu-simulated', ['test/gpu-simulated/*.test.ts'], 15 * MINUTE),
      project('runtimes', ['test/runtimes/*.test.ts'], 15 * MINUTE),
      project('hub-models', ['test/hub-models/*.test.ts'], 15 * MINUTE),
      project('storage', ['test/storage/*.test.ts'], 5 * MINUTE, NO_PYTHON),
    ],
  },
});
