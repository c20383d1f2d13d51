import { defineConfig } from 'vitest/config';

const MINUTE = 60_000;

function project(name: string, include: string, timeout: number, env: Record<string, string> = {}) {
  return {
    test: {
      name,
      include: [include],
      testTimeout: timeout,
      hookTimeout: timeout,
      // A real GPU is for `npm run check:gpu`. These see none, so that they give the same result on every machine.
      env: { CUDA_VISIBLE_DEVICES: '', CONDA_PREFIX: '', ...env },
      server: { deps: { external: [/\/dist\//] } },
    },
  };
}

export default defineConfig({
  test: {
    projects: [
      project('core', 'test/{unit,server,stress}/**/*.test.ts', MINUTE, { VIRTUAL_ENV: '' }),
      project('shared', 'test/shared/*.test.ts', MINUTE, { VIRTUAL_ENV: '' }),
      project('clients', 'test/clients/*.test.ts', 5 * MINUTE),
      project('deploy', 'test/deploy/*.test.ts', 10 * MINUTE, { VIRTUAL_ENV: '' }),
      project('gpu-simulated', 'test/gpu-simulated/*.test.ts', 15 * MINUTE),
      project('runtimes', 'test/runtimes/*.test.ts', 15 * MINUTE),
      project('storage', 'test/storage/*.test.ts', 5 * MINUTE, { VIRTUAL_ENV: '' }),
    ],
  },
});
