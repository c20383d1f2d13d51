import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import type { DiagnosticCollector } from '../base/diagnostic.js';
import { staysWithin } from '../base/files.js';
import { unknownBackend } from '../config/platforms.js';
import { at, isWritten, type ModelConfig } from '../config/schema.js';
import { BACKEND_TABLE, type BackendName } from '../options/backend-table.js';
import type { Backend } from './backend.js';
import * as descriptors from './descriptors.js';
import type { RuntimeDescriptor } from './discovery/runtime.js';
import { ensemble } from './ensemble/backend.js';
import { pythonBackend } from './python/backend.js';

/** With this type, a backend that is in the table and has no descriptor does not compile. */
const DESCRIPTORS: Record<BackendName, Backend> = descriptors;

export const BACKENDS: ReadonlyMap<string, Backend> = new Map(
  BACKEND_TABLE.map(({ name }) => [name, DESCRIPTORS[name]]),
);

export const RUNTIMES: readonly RuntimeDescriptor[] = [...BACKENDS.values()].flatMap(({ runtime }) => runtime ?? []);

export const BACKEND_NAMES = [...BACKENDS.keys()];

/** The file of a backend that is written in Python, which is also the `runtime` that selects it. */
const PYTHON_RUNTIME = 'model.py';

/** Finds a built-in backend, or else one that is written in Python in `backendDirectory`. */
export function findBackend(
  config: ModelConfig,
  { backendDirectory }: { backendDirectory: string },
  report: DiagnosticCollector,
): Backend | undefined {
  const { name, backend, runtime } = config;
  if (!backend) return config.ensemble_scheduling && ensemble;
  const place = at(config, isWritten(config, 'backend') ? 'backend' : 'platform');
  const script = resolve(backendDirectory, backend, PYTHON_RUNTIME);
  const mayBePython = runtime ? runtime === PYTHON_RUNTIME : !BACKENDS.has(backend);
  if (mayBePython && staysWithin(backend) && existsSync(script)) return pythonBackend(script);
  const searched = `there is no ${script}: if it is written in Python, set --backend-directory`;
  if (runtime && runtime !== `libtriton_${backend}.so`) {
    const problem = `unable to find backend library '${runtime}' for model '${name}'`;
    const fix = mayBePython
      ? searched
      : `only backends in Python can be added, with ${PYTHON_RUNTIME}; remove \`runtime\``;
    return report.error('unsupported', at(config, 'runtime'), problem, fix);
  }
  const instead = /vllm|tensorrtllm/.test(backend) ? '; for a language model, `nereid pull` makes a llama one' : '';
  const fix = `this server has ${BACKEND_NAMES.join(', ')}, and ${searched}${instead}`;
  return BACKENDS.get(backend) ?? report.error('unsupported', place, unknownBackend(backend), fix);
}
