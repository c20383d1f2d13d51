import { join, relative, resolve } from 'node:path';
import type { DiagnosticCode } from '../../base/codes.js';
import { DiagnosticCollector, type Location } from '../../base/diagnostic.js';
import { messageOf } from '../../base/errors.js';
import { PACKAGE_ROOT } from '../../base/package.js';
import { withDefaults } from '../../config/defaults.js';
import { parseJsonConfig } from '../../config/from-json.js';
import { listInstances } from '../../config/instances.js';
import { configToJson } from '../../config/json.js';
import { at, type ModelConfig } from '../../config/schema.js';
import { validateConfig } from '../../config/validate.js';
import { coreCount } from '../../native/process.js';
import { findFile } from '../../repository/files.js';
import type { Backend, BackendConfigureContext, OpenedModel, OpenModelRequest } from '../backend.js';
import { validateComplete } from '../complete-config.js';
import { recordingFiles } from '../isolation/loaded-files.js';
import { describeWorkers } from '../workers.js';
import { type InterpreterCommand, modelInterpreter, serverInterpreter } from './interpreter.js';

const SCRIPT = join(PACKAGE_ROOT, 'python/start_nereid_worker.py');

const ENVIRONMENT_KEY = 'EXECUTION_ENV_PATH';

/** The hang timeout of a Python model. It is long because Triton has none, so models written for it may be slow. */
const DEFAULT_HANG_SECONDS = 3600;

/** An exception in the model's code, as the worker reports it. */
interface PythonExceptionReport {
  message: string;
  place?: Location;
  fix?: string;
}

interface PythonModelParameters {
  script: string | undefined;
  environmentPath: string | undefined;
  finalizeSeconds: number;
}

export const python = pythonBackend();

/** With a `script`, a backend that is written in Python: that one file serves all its models, which need no code. */
export function pythonBackend(script?: string): Backend {
  return {
    declaresTensors: true,
    merges: 'if-asked',
    keepsRowsApart: true,
    trustsOutputs: true,
    prefersGpu: true,
    hasOwnProcesses: true,
    detectsHangs: true,

    configure(context) {
      const { config, parameters } = context;
      // Mark the parameters as read: they are for the model's code, and must not be reported as unused.
      for (const key of config.parameters.keys()) if (!key.startsWith('nereid.')) parameters.text(key);
      const options = {
        script,
        environmentPath: parameters.text(ENVIRONMENT_KEY) || undefined,
        finalizeSeconds: parameters.integer('stub-timeout-seconds', 2 ** 31 - 1) ?? 30,
      };
      return recordingFiles(context, /\.py$/, (request) => open(context, options, request));
    },
  };
}

async function open(
  context: BackendConfigureContext,
  options: PythonModelParameters,
  request: OpenModelRequest,
): Promise<OpenedModel | undefined> {
  const { engine, report, modelSettings } = context;
  const folder = resolve(request.folder);
  const version = request.version;
  const file = options.script ?? (await findScript(request.config, join(request.folder, version), report));
  const interpreter = file && (await chooseInterpreter(context, options, folder));
  if (!interpreter) return undefined;

  const start = (config: ModelConfig, isToComplete: boolean) =>
    engine.runtimes.openPython(
      {
        ...describeWorkers(config, version),
        program: interpreter.program,
        script: SCRIPT,
        environment: {
          OMP_NUM_THREADS: String(threadsForEach(config)),
          ...interpreter.environment,
          NEREID_LOADED_FILES: request.recordFolder ?? '',
        },
        hangSeconds: modelSettings.hangSeconds ?? DEFAULT_HANG_SECONDS,
        finalizeSeconds: options.finalizeSeconds,
      },
      {
        folder: join(folder, version),
        file: options.script ?? relative(join(folder, version), file),
        args: initializeArguments(config, folder, version),
        incompleteConfig: isToComplete ? configToJson(withDefaults(config)) : undefined,
      },
    );
  let config: ModelConfig | undefined = request.config;
  let opening = await start(config, modelSettings.autoComplete);
  if (opening.completedConfig) {
    config = readCompleted(opening.completedConfig, config, file, report);
    if (!config) return undefined;
    opening = await start(config, false);
  }
  if (opening.model && config.output.length === 0) {
    const fix = 'list its inputs and outputs in config.pbtxt, or in `auto_complete_config`';
    report.warning('incomplete-config', { file }, `model '${config.name}' has no output`, fix);
  }
  if (opening.model) return { model: opening.model, config };
  if (opening.unusable) return reportUnusable(context, options, interpreter, opening.unusable);
  const { message, place = { file }, fix }: PythonExceptionReport = JSON.parse(opening.problem ?? '');
  return report.error('load-failed', place, message, fix);
}

async function findScript(
  config: ModelConfig,
  folder: string,
  report: DiagnosticCollector,
): Promise<string | undefined> {
  const name = config.default_model_filename || 'model.py';
  const place = at(config, 'default_model_filename');
  if (name.endsWith('.py')) return findFile(folder, name, place, report);
  const fix = 'name the file that has the class TritonPythonModel, or remove `default_model_filename`';
  return report.error('wrong-format', place, `the file of a Python model must end in .py, and ${name} does not`, fix);
}

async function chooseInterpreter(
  { config, settings, report }: BackendConfigureContext,
  { environmentPath }: PythonModelParameters,
  folder: string,
): Promise<InterpreterCommand | undefined> {
  if (!environmentPath) return serverInterpreter(settings.runtimePaths.python);
  const path = resolve(environmentPath.split('$$TRITON_MODEL_DIRECTORY').join(folder));
  return modelInterpreter(path, settings.logger).catch((error) => {
    const fix = `${ENVIRONMENT_KEY} takes an environment's folder, or an archive from conda-pack; without it the server's Python is used`;
    return report.error('invalid-parameter', at(config, 'parameters', ENVIRONMENT_KEY), messageOf(error), fix);
  });
}

/**
 * Each process's share of the cores. By default numpy and torch would start a thread for every core of the host in
 * each.
 */
function threadsForEach({ instance_group }: ModelConfig): number {
  return Math.max(1, Math.floor(coreCount() / listInstances(instance_group).length));
}

function initializeArguments(config: ModelConfig, folder: string, version: string): Record<string, string>[] {
  const places = listInstances(config.instance_group);
  const json = configToJson(withDefaults(config));
  return places.map(({ gpu, group }, index) => {
    const before = places.slice(0, index).filter((other) => other.group === group && other.gpu === gpu);
    return {
      model_config: json,
      model_name: config.name,
      model_version: version,
      model_repository: folder,
      model_instance_name: `${group.name}_${before.length}`,
      model_instance_kind: group.kind.replace('KIND_', ''),
      model_instance_device_id: String(gpu ?? 0),
    };
  });
}

/**
 * Parses and validates the config that `auto_complete_config` returned. The instance groups stay as written, since they
 * have been placed already.
 */
function readCompleted(
  json: string,
  written: ModelConfig,
  file: string,
  report: DiagnosticCollector,
): ModelConfig | undefined {
  const own = new DiagnosticCollector();
  const config = parseJsonConfig(json, own);
  if (config) {
    const { name, backend, instance_group } = written;
    Object.assign(config, { name, backend, instance_group });
    validateConfig(config, own);
    validateComplete(config, own);
  }
  for (const { code, message, fix } of own.errors)
    report.error(
      code as DiagnosticCode,
      { file },
      `in the config as auto_complete_config left it: ${message}`,
      fix ?? undefined,
    );
  return own.failed ? undefined : config;
}

function reportUnusable(
  { config, report }: BackendConfigureContext,
  { environmentPath }: PythonModelParameters,
  { program }: InterpreterCommand,
  why: string,
): undefined {
  const other = environmentPath
    ? `correct ${ENVIRONMENT_KEY}`
    : 'activate another environment, or pass --runtime-path=python=PATH';
  const fix = why.includes('numpy') ? `run \`${program} -m pip install numpy\`` : 'install Python 3.8 or later';
  const problem = `model '${config.name}' needs Python with numpy, and ${program} will not do: ${why}`;
  return report.error('missing-runtime', undefined, problem, `${fix}, or ${other}`);
}
