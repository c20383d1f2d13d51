import type { DiagnosticCollector } from '../base/diagnostic.js';
import { reasonOf, splitHelp } from '../base/errors.js';
import type { Backend, ModelOpener, OpenedModel, OpenModelRequest } from './backend.js';
import { isOutOfMemory, OUT_OF_MEMORY_FIX } from './discovery/runtime.js';

/** Makes a diagnostic of whatever the runtime throws. */
export function openOrReport(
  backend: Backend,
  open: ModelOpener,
  request: OpenModelRequest,
  report: DiagnosticCollector,
): Promise<OpenedModel | undefined> {
  return open(request).catch((error) => {
    const { message, help } = splitHelp(error);
    const fix = help ?? (isOutOfMemory(message) ? OUT_OF_MEMORY_FIX : backend.explain?.(message, reasonOf(error)));
    return report.error('load-failed', { file: request.files[0]?.path ?? request.folder }, message, fix);
  });
}
