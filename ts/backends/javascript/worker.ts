/**
 * The entry point of a JavaScript instance's thread. It imports the model, describes it, and serves in the slot that it
 * is given.
 */

import { Console } from 'node:console';
import { once } from 'node:events';
import { Writable } from 'node:stream';
import { type MessagePort, parentPort, workerData } from 'node:worker_threads';
import type { Logger } from '../../base/logger.js';
import { suspectOnThisThread } from '../../native/process.js';
import { describe } from './describe.js';
import { importDefinition } from './import.js';
import { type InstanceSlotSettings, runInstance } from './runner.js';
import type { MessageFromModelThread, ModelThreadStartData } from './thread.js';

const parent = parentPort as MessagePort;
const { file, context, recordFolder } = workerData as ModelThreadStartData;
const post = (message: MessageFromModelThread) => parent.postMessage(message);
const logAt = (level: keyof Logger) => (text: string) => post({ level, text: String(text) });
const log = { debug: logAt('debug'), info: logAt('info'), warn: logAt('warn'), error: logAt('error') };

// Redirect the model's output to the log, since Nereid as a library prints nothing by itself.
const [stdout, stderr] = [log.info, log.warn].map(
  (print) => new Writable({ write: (chunk, _, done) => done(void print(String(chunk).trimEnd())) }),
) as [Writable, Writable];
process.stdout.write = stdout.write.bind(stdout);
process.stderr.write = stderr.write.bind(stderr);
globalThis.console = new Console(stdout, stderr);

// Attributes a native crash during the import or `setup` to this model, until the slot claims the thread.
const suspect = suspectOnThisThread(context.name);
const definition = await importDefinition(file, recordFolder);
post({ description: describe(definition) });

const [assignment] = (await once(parent, 'message')) as [InstanceSlotSettings];
const { ended, vacate } = await runInstance(definition, assignment, { ...context, log });
suspect.clear();
// Leave the slot before the tasks fail, or a caller who retries could be sent to this thread as it dies.
process.once('exit', vacate);
parent.ref();
post({ isServing: true });
await ended;
post({ isUnloaded: true });
// Exit even if the model has left timers or sockets open.
process.exit();
