import { LoadError } from '../errors.js';
import { createServer } from '../server/create.js';
import { exampleCommand } from './example.js';
import { parseServeCommand } from './flags.js';
import { createLogger } from './log.js';

/** Serves until SIGTERM or SIGINT, and gives the exit code. */
export async function serve(args: readonly string[]): Promise<number> {
  const { server: options, listen, log, exitTimeoutMs, notices } = parseServeCommand(args);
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

  try {
    const { httpAddress, httpPort } = await server.listen(listen);
    const stopped = new Promise<string>((resolve) => {
      onSignal = resolve;
    });
    const host = httpAddress.includes(':') ? `[${httpAddress}]` : httpAddress;
    logger.info('gRPC and metrics are not served by this release');
    logger.info(`Started HTTPService at ${host}:${httpPort}`);
    const reachable = ['0.0.0.0', '[::]'].includes(host) ? 'localhost' : host;
    logger.info(`try it:\n\n  ${await exampleCommand(server, `http://${reachable}:${httpPort}`)}\n`);
    logger.info(`${await stopped} received; finishing work in flight for up to ${exitTimeoutMs / 1000} s`);
    return 0;
  } finally {
    await server.close({ timeoutMs: exitTimeoutMs });
  }
}
