/** Opens a model in worker processes, in place of its backend. */

import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { modelFileName } from '../../config/platforms.js';
import { fingerprint } from '../../repository/contents.js';
import type { Backend, BackendConfigureContext, ModelOpener, OpenedModel, OpenModelRequest } from '../backend.js';
import { script } from '../javascript/backend.js';
import { hasRealPath, SCRIPT_SOURCES } from '../javascript/loaded-files.js';
import { MAP_WEIGHTS, type ModelFilesSnapshot, takeSnapshot } from '../private-weights.js';
import { workerEnvironment } from '../python/interpreter.js';
import { accelerated } from '../tensorrt/backend.js';
import { describeWorkers } from '../workers.js';
import { recordingFiles } from './loaded-files.js';
import { pack, unpack, type WorkerOpenFailure, type WorkerOpenRequest, type WorkerOpenResult } from './messages.js';
import { DEFAULT_HANG_SECONDS } from './settings.js';

/** The entry point of a worker process. It is in a higher layer, since a worker is a small server of its own. */
const SCRIPT = fileURLToPath(new URL('../../server/isolated-instance.js', import.meta.url));

const FINALIZE_SECONDS = 30;

/** Wraps a backend's `openHere` so that the model opens in worker processes. A registered model still opens here. */
export function isolate(context: BackendConfigureContext, backend: Backend, openHere: ModelOpener): ModelOpener {
  const openApart = chooseFiles(context, backend);
  return (request) => {
    if (!request.definition) return openApart(request);
    const problem = `model '${request.config.name}' is not isolated, since a registered function cannot leave its process`;
    context.report.warning('ignored', undefined, problem, 'to isolate it, save it as a model.js in the repository');
    return openHere(request);
  };
}

function chooseFiles(context: BackendConfigureContext, backend: Backend): ModelOpener {
  if (backend === script) return recordingFiles(context, SCRIPT_SOURCES, (request) => open(context, backend, request));
  const copiesFiles = backend.runtime && !context.parameters.boolean(MAP_WEIGHTS);
  return (request) => (copiesFiles && !request.isPrivate ? openSnapshot : open)(context, backend, request);
}

async function openSnapshot(
  context: BackendConfigureContext,
  backend: Backend,
  request: OpenModelRequest,
): Promise<OpenedModel | undefined> {
  const snapshot = await takeSnapshot(request);
  let opened: OpenedModel | undefined;
  try {
    opened = await open(context, backend, { ...request, ...snapshot.files }, snapshot.relabel);
    return opened && { ...opened, snapshot: snapshot.scratch };
  } finally {
    if (!opened) await snapshot.scratch.remove();
  }
}

/** Starts the worker processes, and has them open the model. `relabel` is given if the files are a copy. */
async function open(
  { engine, settings, gpus, config: written, modelSettings, report }: BackendConfigureContext,
  backend: Backend,
  { folder, version, config, source, files, recordFolder, isPrivate }: OpenModelRequest,
  relabel?: ModelFilesSnapshot['relabel'],
): Promise<OpenedModel | undefined> {
  const { backendConfig, runtimePaths, autoCompleteConfig, pinnedMemoryPoolByteSize, cudaMemoryPoolByteSize } =
    settings;
  const spec: WorkerOpenRequest = {
    directory: process.cwd(),
    options: {
      backendConfig,
      runtimePaths,
      autoCompleteConfig,
      pinnedMemoryPoolByteSize,
      cudaMemoryPoolByteSize,
      maxTotalRunByteSize: settings.maxTotalRunByteSize,
    },
    gpus,
    written,
    isAccelerated: backend === accelerated,
    request: { folder, version, config, source, files, recordFolder },
    fingerprint:
      relabel || recordFolder || isPrivate
        ? undefined
        : await fingerprint({ name: config.name, path: join(folder, version), namesakes: [] }),
  };
  // An isolated script runs on its process's main thread, so Node has to be told at start not to resolve its path.
  const preservesLinks = backend === script && !hasRealPath(join(folder, version, modelFileName(config)));
  const options = {
    ...describeWorkers(config, version),
    program: process.execPath,
    script: SCRIPT,
    environment: workerEnvironment(preservesLinks ? { NODE_PRESERVE_SYMLINKS: '1' } : {}),
    hangSeconds: modelSettings.hangSeconds ?? DEFAULT_HANG_SECONDS,
    finalizeSeconds: FINALIZE_SECONDS,
  };
  const { model, reply } = await engine.runtimes.openIsolated(options, pack(spec));
  if (model) {
    const { diagnostics, ...opened } = unpack<WorkerOpenResult>(reply);
    report.adopt(relabel ? JSON.parse(relabel(JSON.stringify(diagnostics))) : diagnostics);
    return { model, ...opened };
  }
  const { message, diagnostics }: WorkerOpenFailure = JSON.parse(relabel?.(reply) ?? reply);
  if (!diagnostics) throw new Error(message);
  report.adopt(diagnostics);
  return undefined;
}
