/** Isolates a model whose graph has an operator that a caller's values can crash, such as an integer division. */

import type { InspectedModelFile } from '../../backends/model-file.js';
import { onnx } from '../../backends/onnx/backend.js';
import type { DiagnosticCollector } from '../../base/diagnostic.js';
import type { ValidatedModelSetup } from './check.js';

/** Moves an ONNX model with such an operator to worker processes, unless its config sets `nereid.isolation`. */
export function isolateIfCrashable(
  checked: ValidatedModelSetup,
  files: InspectedModelFile[],
  report: DiagnosticCollector,
): ValidatedModelSetup {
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
