import type { DiagnosticCollector } from '../base/diagnostic.js';
import { unknownBackend } from '../config/platforms.js';
import { at, isWritten, type ModelConfig } from '../config/schema.js';
import { BACKEND_TABLE, type BackendName } from '../options/backend-table.js';
import type { Backend } from './backend.js';
import * as descriptors from './descriptors.js';
import type { RuntimeDescriptor } from './discovery/runtime.js';
import { ensemble } from './ensemble/backend.js';

/** With this type, a backend that is in the table and has no descriptor does not compile. */
const DESCRIPTORS: Record<BackendName, Backend> = descriptors;

export const BACKENDS: ReadonlyMap<string, Backend> = new Map(
  BACKEND_TABLE.map(({ name }) => [name, DESCRIPTORS[name]]),
);

export const RUNTIMES: readonly RuntimeDescriptor[] = [...BACKENDS.values()].flatMap(({ runtime }) => runtime ?? []);

export const BACKEND_NAMES = [...BACKENDS.keys()];

export function findBackend(config: ModelConfig, report: DiagnosticCollector): Backend | undefined {
  const { name, backend, runtime } = config;
  if (!backend) return config.ensemble_scheduling && ensemble;
  const place = at(config, isWritten(config, 'backend') ? 'backend' : 'platform');
  if (runtime && runtime !== `libtriton_${backend}.so`) {
    const problem = `unable to find backend library '${runtime}' for model '${name}'`;
    return report.error('unsupported', at(config, 'runtime'), problem, 'backends are built in; remove `runtime`');
  }
  const fix = `this server does not have it; it has ${BACKEND_NAMES.join(', ')}`;
  return BACKENDS.get(backend) ?? report.error('unsupported', place, unknownBackend(backend), fix);
}
