/** Isolates a model whose graph lets a caller's values crash the runtime. */

import type { ModelFile } from '../../backends/model-file.js';
import { onnx } from '../../backends/onnx/backend.js';
import type { Report } from '../../base/diagnostic.js';
import type { Checked } from './check.js';

/** A `nereid.isolation` that is set, either way, stands. */
export function containTraps(checked: Checked, files: ModelFile[], report: Report): Checked {
  const { config, backend, modelSettings, isIsolated, openIsolated } = checked;
  const file = files.find(({ trap }) => trap);
  if (!file || backend !== onnx || isIsolated || modelSettings.isolation) return checked;
  report.notice(
    'isolated',
    { file: file.path },
    `model '${config.name}' runs in worker processes, since a caller's values can crash its integer ${file.trap}`,
    'to run it in the server, divide floats instead, or for trusted callers set the parameter nereid.isolation to "none"',
  );
  return { ...checked, isIsolated: true, open: openIsolated };
}
