import { createContext } from '../backends/context.js';
import { DiagnosticCollector } from '../base/diagnostic.js';
import { invalid, LoadError, messageOf } from '../base/errors.js';
import { logDiagnostics } from '../base/logger.js';
import { findModels } from '../models/control/startup.js';
import { resolveOptions } from '../options/options.js';
import { withEngine } from '../server/create.js';
import { buildAhead } from '../tools/build/build-ahead.js';
import { parseRepositoryCommand } from './flags.js';
import { createLogger } from './log.js';

export const BUILD_HELP = `Usage: nereid build [--model-repository=PATH] [--load-model=NAME] [FLAGS]

Builds and caches the TensorRT engines that serving would build from ONNX files, and opens no port.
Pass the flags that you serve with. The cache is $NEREID_CACHE_DIR, or else ~/.cache/nereid.`;

export async function build(args: readonly string[]): Promise<number> {
  const { server, log } = parseRepositoryCommand(args);
  const logger = createLogger(log);
  const settings = resolveOptions({ ...server, logger });
  return withEngine(settings, async (engine) => {
    const folders = await findModels(settings).catch((error) => {
      // The log already has its diagnostics.
      throw error instanceof LoadError ? invalid(error.message.split('\n')[0] ?? '') : error;
    });
    const context = await createContext(engine, settings);
    let engines = 0;
    let failures = 0;
    for (const folder of folders) {
      const report = new DiagnosticCollector({ file: folder.path });
      engines +=
        (await buildAhead(folder, context, report).catch((error) =>
          report.error('build-failed', undefined, messageOf(error)),
        )) ?? 0;
      logDiagnostics(logger, report.diagnostics);
      failures += Number(report.failed);
    }
    if (failures > 0) logger.error(`${failures} of ${folders.length} models failed`);
    else if (engines > 0) logger.info(`engines in the cache: ${engines}`);
    else
      logger.warn(
        'no model needs an engine; for an ONNX model to get one, write `backend: "tensorrt"` in its config, and no CPU instances',
      );
    return Number(failures > 0);
  });
}
