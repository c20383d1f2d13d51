/**
 * Brings the command back after a crash in a runtime. The addon executes it again in the same process, so its pid and
 * its output stay, and what it must remember travels in the environment.
 */

import type { ServerContext } from '../backends/context.js';
import { LoadError, messageOf } from '../base/errors.js';
import type { Logger } from '../base/logger.js';
import type { ModelManager } from '../models/control/manager.js';
import type { TrafficOverride } from '../models/control/traffic.js';
import { reapChildren, setRestart } from '../native/process.js';
import type { ServerOptions } from '../options/options.js';
import type { Listening } from '../server/listen.js';

const STATE_VARIABLE = 'NEREID_RESTART_STATE';
const CRASH_VARIABLE = 'NEREID_RESTART_CRASH';

/** The format version of the saved state, since the package may have been upgraded since the first start. */
const FORMAT = 1;

/** Linux refuses to start a program with a variable of 128 KiB. */
const MAX_STATE_BYTES = 120_000;

/** What the command remembers across a restart. */
interface StateAcrossRestarts {
  format: typeof FORMAT;
  /** The models that have crashed the process, and now run isolated in processes of their own. */
  quarantined: string[];
  /** The port numbers that were bound, since a flag may have asked for any free port. */
  ports: Pick<Listening, 'httpPort' | 'grpcPort' | 'metricsPort'>;
  /** Whether the server has finished starting at least once. */
  hasServed: boolean;
  /** In explicit mode, the models of the repository that were serving. */
  loaded?: string[] | undefined;
  /** The traffic shares that calls have set, by model, since a crash must not undo a rollback. */
  traffic?: [string, TrafficOverride][];
}

/** The signal that ended the previous run, and the models that were running then. */
interface PreviousCrash {
  signal: string;
  models: string[];
}

/** Keeps the state that a restart after a crash needs, and restores it. */
export class CrashRecovery {
  readonly #logger: Logger;
  readonly #state: StateAcrossRestarts = { format: FORMAT, quarantined: [], ports: {}, hasServed: false };
  readonly #environment: Record<string, string>;
  #control: { manager: ModelManager; context: ServerContext } | undefined;
  #hasStarted = false;
  #isEnabled = true;

  /** Logs the crash that caused this restart, if there was one. */
  constructor(logger: Logger) {
    this.#logger = logger;
    const state = takeVariable<StateAcrossRestarts>(STATE_VARIABLE);
    const crash = takeVariable<PreviousCrash>(CRASH_VARIABLE);
    this.#environment = { ...process.env } as Record<string, string>;
    if (!crash) return;
    if (state?.format === FORMAT) this.#state = state;
    this.#state.quarantined.push(...crash.models);
    reapChildren();
    const names = crash.models.join("' or '");
    const subject = crash.models.length > 1 ? 'those models' : 'that model';
    logger.error(
      `${crash.signal} while model '${names}' was running; the server is starting again, with ${subject} isolated; ` +
        'to isolate a model from the start, set its parameter nereid.isolation to "process"',
    );
  }

  get ports(): StateAcrossRestarts['ports'] {
    return this.#state.ports;
  }

  /**
   * The options to override after a restart.
   * A model that has broken since the first start must not stop the others.
   */
  get serverOptions(): ServerOptions {
    const { hasServed, loaded } = this.#state;
    return { ...(hasServed && { exitOnError: false }), ...(loaded && { models: [] }) };
  }

  /** Starts to track which models are loaded. Call it before the first load. */
  attach(manager: ModelManager, context: ServerContext): void {
    this.#control = { manager, context };
    for (const name of this.#state.quarantined) context.quarantined.add(name);
    for (const [name, override] of this.#state.traffic ?? []) manager.traffic.overrides.set(name, override);
    manager.traffic.onOverride = () => this.#save();
    manager.registry.events.on('load', () => this.#save()).on('unload', () => this.#save());
    this.#save();
  }

  keepPorts({ httpPort, grpcPort, metricsPort }: Listening): void {
    this.#state.ports = JSON.parse(JSON.stringify({ httpPort, grpcPort, metricsPort }));
    this.#save();
  }

  /** Loads what was serving before the crash, in explicit mode. Call it before the server turns ready. */
  async restoreModels(): Promise<void> {
    const load = (name: string) =>
      this.#control?.manager.load(name).catch((error) => {
        // A failed load has logged itself.
        if (!(error instanceof LoadError)) this.#logger.error(messageOf(error));
      });
    await Promise.all(this.#state.loaded?.map(load) ?? []);
  }

  /** Records that start-up is complete. Call it once the initial models have loaded. */
  finishStart(): void {
    this.#hasStarted = true;
    this.#state.hasServed = true;
    this.#save();
  }

  /** Turns restarts off, for a server that has been told to stop. */
  disable(): void {
    this.#isEnabled = false;
    setRestart(undefined);
  }

  #save(): void {
    if (!this.#control || !this.#isEnabled) return;
    const { manager, context } = this.#control;
    this.#state.quarantined = [...context.quarantined];
    this.#state.traffic = [...manager.traffic.overrides];
    if (this.#hasStarted && context.settings.modelControlMode === 'explicit') {
      // Uploaded models are not restored: their files are lost, and a repository's model of that name is another.
      const kept = manager.registry.all().filter(({ serving, isImplicit }) => serving?.fingerprint && !isImplicit);
      this.#state.loaded = kept.map(({ status }) => status.name);
    }
    for (const list of ['loaded', 'traffic'] as const)
      if (Buffer.byteLength(JSON.stringify(this.#state)) > MAX_STATE_BYTES) this.#state[list] = undefined;
    setRestart({
      program: process.execPath,
      args: [process.argv0, ...process.execArgv, ...process.argv.slice(1)],
      environment: { ...this.#environment, [STATE_VARIABLE]: JSON.stringify(this.#state) },
      crashVariable: CRASH_VARIABLE,
      isolated: this.#state.quarantined,
    });
  }
}

/** Reads a JSON environment variable and removes it, so that no child process inherits it. */
function takeVariable<T>(variable: string): T | undefined {
  const text = process.env[variable];
  delete process.env[variable];
  return text ? JSON.parse(text) : undefined;
}
