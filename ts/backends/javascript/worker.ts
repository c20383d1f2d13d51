/** The worker thread of one instance. It imports the model, describes it, and then serves where it is told to. */

import { Console } from 'node:console';
import { once } from 'node:events';
import { Writable } from 'node:stream';
import { type MessagePort, parentPort, workerData } from 'node:worker_threads';
import type { Logger } from '../../base/logger.js';
import { suspectOnThisThread } from '../../native/process.js';
import { describe } from './describe.js';
import { importDefinition } from './import.js';
import { type Placement, runInstance } from './runner.js';
import type { FromWorker, WorkerData } from './thread.js';

const [parent, { file, context, recordFolder }] = [parentPort as MessagePort, workerData as WorkerData];
const post = (message: FromWorker) => parent.postMessage(message);
const logAt = (level: keyof Logger) => (text: string) => post({ level, text: String(text) });
const log = { debug: logAt('debug'), info: logAt('info'), warn: logAt('warn'), error: logAt('error') };

// The library prints nothing by itself.
const [stdout, stderr] = [log.info, log.warn].map(
  (print) => new Writable({ write: (chunk, _, done) => done(void print(String(chunk).trimEnd())) }),
) as [Writable, Writable];
process.stdout.write = stdout.write.bind(stdout);
process.stderr.write = stderr.write.bind(stderr);
globalThis.console = new Console(stdout, stderr);

// Until the slot takes the thread over, for a native addon that crashes in the import or in `setup`.
const suspect = suspectOnThisThread(context.name);
const definition = await importDefinition(file, recordFolder);
post({ description: describe(definition) });

const [placement] = (await once(parent, 'message')) as [Placement];
const { ended, vacate } = await runInstance(definition, placement, { ...context, log });
suspect.clear();
// Before its tasks fail, or a caller who tries again could be handed to this thread as it dies.
process.once('exit', vacate);
parent.ref();
post({ isServing: true });
await ended;
post({ isUnloaded: true });
// Whatever timers and sockets the model has left.
process.exit();
