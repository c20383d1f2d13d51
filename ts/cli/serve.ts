import { LoadError } from '../errors.js';
import type { Logger } from '../logger.js';
import { addon } from '../native/addon.js';
import { createServer } from '../server/create.js';
import { type ListenOptions, MAX_HTTP_THREADS } from '../server/listen.js';
import { exampleCommand } from './example.js';
import { parseServeCommand } from './flags.js';
import { createLogger } from './log.js';

/** As Triton names them in the lines that scripts wait for. */
const SERVICES = { grpc: 'GRPCInferenceService', http: 'HTTPService', metrics: 'Metrics Service' };

/** Serves until SIGTERM or SIGINT, and gives the exit code. */
export async function serve(args: readonly string[]): Promise<number> {
  const { server: options, listen, log, exitDelayMs, exitTimeoutMs, notices } = parseServeCommand(args);
  const logger = createLogger(log);
  for (const notice of notices) logger.warn(notice);

  // While models load there is nothing to drain. A repeated signal is ignored: npm and the terminal each send one.
  let onSignal = (_: string): void => process.exit(0);
  for (const signal of ['SIGTERM', 'SIGINT']) process.on(signal, () => onSignal(signal));

  const server = await createServer({ ...options, logger }).catch((error) => {
    if (!(error instanceof LoadError)) throw error;
    // Its first line alone, since the log already has the diagnostics.
    const [summary] = error.message.split('\n');
    logger.error(`${summary}${error.models.length > 0 ? '; to start all the same, pass --exit-on-error=false' : ''}`);
  });
  if (!server) return 1;

  // A start that fails has no callers to wait for.
  let delayMs = 0;
  try {
    const ports = await server.listen({ ...listen, httpThreadCount: chooseHttpThreads(listen, logger) });
    const stopped = new Promise<string>((resolve) => {
      onSignal = resolve;
    });
    const at = (kind: keyof typeof SERVICES) => {
      const [address, port] = [ports[`${kind}Address`], ports[`${kind}Port`]];
      return address && `${address.includes(':') ? `[${address}]` : address}:${port}`;
    };
    for (const kind of ['grpc', 'http', 'metrics'] as const)
      if (at(kind)) logger.info(`Started ${SERVICES[kind]} at ${at(kind)}`);
    const reachable = at('http')?.replace(/^(0\.0\.0\.0|\[::\])/, 'localhost');
    if (reachable) logger.info(`try it:\n\n  ${await exampleCommand(server, `http://${reachable}`)}\n`);
    const delay = exitDelayMs > 0 ? `serving as not ready for ${exitDelayMs / 1000} s, then ` : '';
    logger.info(`${await stopped} received; ${delay}finishing work in flight for up to ${exitTimeoutMs / 1000} s`);
    delayMs = exitDelayMs;
    return 0;
  } finally {
    await server.close({ delayMs, timeoutMs: exitTimeoutMs });
  }
}

/** Command lines that were written for Triton may ask for hundreds, and here each costs memory and never blocks. */
function chooseHttpThreads({ httpThreadCount: asked }: ListenOptions, logger: Logger): number {
  const cores = addon().coreCount();
  if (asked === undefined) return Math.max(1, Math.min(Math.floor(cores / 4), 4));
  const most = Math.min(cores, MAX_HTTP_THREADS);
  if (asked > most) logger.info(`--http-thread-count=${asked} is lowered to ${most}, for ${cores} cores`);
  return Math.min(asked, most);
}
