/** The process of one instance of an isolated model. It opens the model as the server would have, and serves it. */

import { join } from 'node:path';
import type { OpenedModel } from '../backends/backend.js';
import { backendContext } from '../backends/configure.js';
import type { ServerContext } from '../backends/context.js';
import { RuntimeLoader } from '../backends/discovery/loader.js';
import { pack, unpack, type WorkerOpenFailure, type WorkerOpenRequest } from '../backends/isolation/messages.js';
import { openOrReport } from '../backends/open.js';
import { findBackend } from '../backends/registry.js';
import { accelerated } from '../backends/tensorrt/backend.js';
import { DiagnosticCollector } from '../base/diagnostic.js';
import type { Logger } from '../base/logger.js';
import { listInstances } from '../config/instances.js';
import type { Engine } from '../native/engine.js';
import { connectToServer } from '../native/runtimes.js';
import { resolveOptions } from '../options/options.js';
import { fingerprint } from '../repository/contents.js';
import { withEngine } from './create.js';

// systemd signals every process of a service, and the server still has requests for this one.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => {});

const link = connectToServer();
const { text, instance } = link.order();
const order = unpack<WorkerOpenRequest>(text);
const { config, folder, version, source, files } = order.request;
process.chdir(order.directory);

const settings = resolveOptions({ ...order.options, logger: serversLogger() });
await withEngine(settings, serve);
// Exit even if the model has left timers or sockets open.
process.exit();

function serversLogger(): Logger {
  // The server gives every line the instance's label.
  const label = `${source.label}: `;
  const at = (level: Parameters<typeof link.log>[0]) => (line: string) =>
    link.log(level, line.startsWith(label) ? line.slice(label.length) : line);
  return { debug: at('VERBOSE'), info: at('INFO'), warn: at('WARNING'), error: at('ERROR') };
}

async function serve(engine: Engine): Promise<void> {
  engine.runtimes.adoptLink(link, source.instances.length);
  const own = { name: config.name, path: join(folder, version), namesakes: [] };
  if (order.fingerprint && order.fingerprint !== (await fingerprint(own)))
    settings.logger.warn('its files have changed since its load began, and this worker reads them as they are now');
  const { gpus } = order;
  const runtimes = new RuntimeLoader(engine, settings.runtimePaths, gpus.length > 0, settings.logger);
  const report = new DiagnosticCollector({ file: folder });
  const opened = await open({ engine, settings, gpus, runtimes, quarantined: new Set() }, report);
  const { diagnostics, errors } = report;
  if (!opened || report.failed) {
    const problem: WorkerOpenFailure = { message: errors.map(({ message }) => message).join('; '), diagnostics };
    return link.refuse(JSON.stringify(problem));
  }
  const { model, builtFrom, config: completed = config } = opened;
  const declared = { signature: model.signature(), mixesRows: model.mixesRows(), rowDoubt: model.rowDoubt() };
  const isDecoupled = completed.model_transaction_policy?.decoupled ?? false;
  const description = {
    report: pack({
      diagnostics,
      declared,
      config: opened.config,
      builtFrom: builtFrom && { signature: builtFrom.signature, config: builtFrom.config },
    }),
    tensors: JSON.stringify([declared, isDecoupled, completed.max_batch_size, opened.described]),
    instances: listInstances(completed.instance_group).length,
    isDecoupled,
  };
  await engine.runtimes.serveServer(link, model, description);
}

async function open(context: ServerContext, report: DiagnosticCollector): Promise<OpenedModel | undefined> {
  const backend = order.isAccelerated ? accelerated : findBackend(order.written, context.settings, report);
  if (!backend) return undefined;
  const loaded = backend.runtime && (await context.runtimes.load(backend.runtime));
  if (loaded && 'problem' in loaded) return report.error('missing-runtime', undefined, loaded.problem, loaded.fix);
  const own = <T>(all: T[]) => all.slice(instance, instance + 1);
  const request = {
    ...order.request,
    source: { ...source, instances: own(source.instances) },
    files: own(files),
    isIsolated: true,
    members: () => ({ problem: 'a worker has no other model' }),
    definition: undefined,
  };
  const openHere = backend.configure(backendContext(context, order.written, folder, report));
  return openOrReport(backend, openHere, request, report);
}
