import { constants } from 'node:os';
import { styleText } from 'node:util';
import { createContext } from '../backends/context.js';
import { type Diagnostic, DiagnosticCollector, paintDiagnostic, type TextStyler } from '../base/diagnostic.js';
import { invalid } from '../base/errors.js';
import { kindOf } from '../base/files.js';
import { flag, SWITCH } from '../options/arguments.js';
import { resolveOptions } from '../options/options.js';
import type { ModelStatus } from '../protocol/model-status.js';
import { withEngine } from '../server/create.js';
import { checkConfigFile } from '../tools/doctor/config.js';
import { checkMachine, type MachineReport } from '../tools/doctor/machine.js';
import { checkModels } from '../tools/doctor/models.js';
import { useScratchCache } from '../tools/doctor/scratch-cache.js';
import { parseRepositoryCommand } from './flags.js';
import { showProgress } from './progress.js';

export const DOCTOR_HELP = `Usage: nereid doctor [PATH] [--json] [FLAGS]

Reports every problem of a repository, of a model's folder, or of one .pbtxt file by itself, and then the driver, the
GPUs and the runtimes. It loads each model as a server would, running the code of Python and JavaScript models, but it
opens no port and changes no file. It exits 1 if there is an error.

Pass the flags that you serve with, such as --model-config-name, --runtime-path or --load-model.
docs/reference/diagnostics.md explains each code.`;

export async function doctor(args: readonly string[]): Promise<number> {
  const state = { json: false };
  const paths: string[] = [];
  const json = flag('json', SWITCH, undefined, () => Object.assign(state, { json: true }));
  const { server } = parseRepositoryCommand(args, [json], paths);
  const [path, stray] = paths;
  if (stray !== undefined || (path !== undefined && server.modelRepository))
    throw invalid('name one path, or pass each repository with --model-repository');
  // Signals end the process through `exit`, so that the scratch cache is removed.
  for (const signal of ['SIGINT', 'SIGTERM'] as const)
    process.on(signal, () => process.exit(128 + constants.signals[signal]));

  const settings = resolveOptions(server);
  const restoreCachePaths = await useScratchCache();
  const report = new DiagnosticCollector(path === undefined ? undefined : { file: path });
  const [models, machine] = await withEngine(settings, async (engine) => {
    const context = await createContext(engine, settings);
    const machineReport = new DiagnosticCollector();
    const isConfig =
      path !== undefined && /\.pbtxt/i.test(path) && (await kindOf(path).catch(() => 'file')) !== 'folder';
    if (isConfig) await checkConfigFile(path, context, report);
    const statuses = isConfig
      ? []
      : await checkModels(path, context, report, (name) => showProgress(`checking ${name}`));
    showProgress('');
    const facts = await checkMachine(context, machineReport);
    const isNew = ({ message }: Diagnostic) => !report.diagnostics.some((other) => other.message === message);
    report.adopt(machineReport.diagnostics.filter(isNew));
    return [statuses, facts] as const;
  });

  const { diagnostics } = report;
  const loads = models.map(({ name, versions, state }) => ({ name, versions, loads: state === 'READY' }));
  const text = state.json
    ? JSON.stringify({ diagnostics, models: loads, machine }, undefined, 2)
    : [
        describeMachine(machine),
        ...diagnostics.map((it) => paintDiagnostic(it, paint)),
        summarize(diagnostics, models),
      ].join('\n\n');
  console.info(restoreCachePaths(text));
  return Number(report.failed);
}

const COLOURS = { error: 'red', warning: 'yellow', notice: 'cyan', help: 'green', faint: 'gray' } as const;

const paint: TextStyler = (part, text) =>
  process.stdout.isTTY && process.stdout.hasColors() ? styleText(COLOURS[part], text) : text;

function describeMachine({ nereid, node, platform, cores, driver, gpus, runtimes }: MachineReport): string {
  const rows = [
    ['Nereid', `${nereid}, on Node ${node}, ${platform}, ${count(cores, 'core')}`],
    ['NVIDIA driver', driver ? `${driver.version ?? 'present'}, for CUDA up to ${driver.cuda}` : 'none'],
    ...gpus.map((gpu) => [
      `GPU ${gpu.ordinal}`,
      `${gpu.name}, compute capability ${gpu.compute_capability}, ${Math.round(gpu.memory_bytes / 2 ** 20)} MiB`,
    ]),
    ...runtimes.map(({ name, title, version, path, has_cuda }) => [
      title,
      path ? `${version}${has_cuda ? ' with CUDA' : ''} at ${path}` : `not available (nereid install ${name})`,
    ]),
  ];
  return rows.map(([label = '', value]) => `${label.padEnd(15)}${value}`).join('\n');
}

function summarize(diagnostics: Diagnostic[], models: ModelStatus[]): string {
  const counts = (['error', 'warning', 'notice'] as const).flatMap((severity) => {
    const { length } = diagnostics.filter((diagnostic) => diagnostic.severity === severity);
    return length > 0 ? count(length, severity) : [];
  });
  const failed = models.filter(({ state }) => state !== 'READY').map(({ name }) => name);
  const loads = `${models.length - failed.length} of ${count(models.length, 'model')} can be served`;
  const verdict = models.length > 0 ? `; ${loads}${failed.length > 0 ? `, but not ${failed.join(', ')}` : ''}` : '';
  return `${counts.join(', ') || 'no problems found'}${verdict}`;
}

function count(number: number, noun: string): string {
  return `${number} ${noun}${number === 1 ? '' : 's'}`;
}
