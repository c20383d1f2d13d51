import { LoadError } from '../base/errors.js';
import type { Logger } from '../base/logger.js';
import { Engine } from '../native/engine.js';
import { coreCount } from '../native/process.js';
import type { ApiKeys } from '../options/keys.js';
import { EVERY_ADDRESS, type ListenOptions, MAX_HTTP_THREADS } from '../options/listen.js';
import { startServer } from '../server/create.js';
import type { Listening } from '../server/listen.js';
import type { Server } from '../server/types.js';
import { formatAddress, isLoopback } from '../service/address.js';
import { exampleCommand } from './example.js';
import { withEnvironmentKeys } from './flags/access.js';
import { parseServeCommand } from './flags.js';
import { createLogger } from './log.js';
import { CrashRecovery } from './recovery.js';

/** The ports' names in Triton's start-up log lines, which scripts wait for. */
const SERVICES = { grpc: 'GRPCInferenceService', http: 'HTTPService', metrics: 'Metrics Service' };

/** Serves until SIGTERM or SIGINT, and returns the exit code. */
export async function serve(args: readonly string[]): Promise<number> {
  const { server: options, listen, log, listensFirst, exitDelayMs, exitTimeoutMs, notices } = parseServeCommand(args);
  const logger = createLogger(log);
  const apiKeys = withEnvironmentKeys(options.apiKeys);
  for (const notice of notices) logger.warn(notice);
  const recovery = new CrashRecovery(logger);

  // Until a port is open there is nothing to drain. A repeated signal is ignored: npm and the terminal each send one.
  let onSignal = (_: string): void => process.exit(0);
  for (const signal of ['SIGTERM', 'SIGINT']) process.on(signal, () => onSignal(signal));

  let opened: { server: Server; ports: Listening } | undefined;
  let stop: (signal: string) => void;
  const stopped = new Promise<string>((resolve) => {
    stop = resolve;
  });
  const open = async (server: Server) => {
    const httpThreadCount = chooseHttpThreads(listen, logger);
    opened = { server, ports: await server.listen({ ...listen, ...recovery.ports, httpThreadCount }) };
    recovery.keepPorts(opened.ports);
    onSignal = stop;
    for (const kind of ['grpc', 'http', 'metrics'] as const)
      if (addressOf(opened.ports, kind)) logger.info(`Started ${SERVICES[kind]} at ${addressOf(opened.ports, kind)}`);
    const reach = describeReach(opened.ports, apiKeys);
    if (reach) logger.info(reach);
  };
  const beforeLoading = async (server: Server) => {
    if (listensFirst) await open(server);
    await recovery.restoreModels();
  };
  const start = async () => {
    const server = await startServer(
      { ...options, ...recovery.serverOptions, apiKeys, logger },
      { beforeLoading, onManager: (...both) => recovery.attach(...both) },
    );
    recovery.finishStart();
    try {
      if (!listensFirst) await open(server);
    } catch (error) {
      await server.close();
      throw error;
    }
    const reachable = opened && addressOf(opened.ports, 'http')?.replace(/^(0\.0\.0\.0|\[::\])/, 'localhost');
    if (!reachable) return;
    const engine = Engine.attach(server.engineId);
    const origin = `${listen.httpTls ? 'https' : 'http'}://${reachable}`;
    const example = await exampleCommand(server, engine, origin).finally(() => engine.detach());
    if (options.allowConsole !== false) logger.info(`the console is at ${origin}/console/`);
    logger.info(`try it:\n\n  ${example}${apiKeys?.inference ? ' -H "Authorization: Bearer $KEY"' : ''}\n`);
  };

  try {
    await Promise.race([start(), stopped]);
  } catch (error) {
    if (!(error instanceof LoadError)) throw error;
    // Only the error's first line is logged, since the log already has the diagnostics.
    const [summary] = error.message.split('\n');
    logger.error(`${summary}${error.models.length > 0 ? '; to start all the same, pass --exit-on-error=false' : ''}`);
    return 1;
  }
  const signal = await stopped;
  recovery.disable();
  const delay = exitDelayMs > 0 ? `serving as not ready for ${exitDelayMs / 1000} s, then ` : '';
  logger.info(`${signal} received; ${delay}finishing work in flight for up to ${exitTimeoutMs / 1000} s`);
  await opened?.server.close({ delayMs: exitDelayMs, timeoutMs: exitTimeoutMs });
  return 0;
}

function addressOf(ports: Listening, kind: keyof typeof SERVICES): string | undefined {
  const address = ports[`${kind}Address`];
  const port = ports[`${kind}Port`];
  return address && formatAddress(address, port as number);
}

/** A log line on who can reach the server, with the flag that changes that. */
function describeReach({ httpAddress, grpcAddress }: Listening, apiKeys: ApiKeys | undefined): string | undefined {
  if ([httpAddress, grpcAddress].every((address) => address === undefined || isLoopback(address)))
    return `listening on loopback only; to let other machines connect, pass --http-address=${EVERY_ADDRESS}`;
  if (apiKeys?.inference) return undefined;
  return 'anyone who can reach this machine can run its models; to ask for a key, pass --api-key-file=PATH';
}

/**
 * The number of HTTP threads, at most one per core.
 * Triton's command lines may ask for hundreds, which here only cost memory.
 */
function chooseHttpThreads({ httpThreadCount: asked }: ListenOptions, logger: Logger): number {
  const cores = coreCount();
  if (asked === undefined) return Math.max(1, Math.min(Math.floor(cores / 4), 4));
  const most = Math.min(cores, MAX_HTTP_THREADS);
  if (asked > most) logger.info(`--http-thread-count=${asked} is lowered to ${most}, for ${cores} cores`);
  return Math.min(asked, most);
}
