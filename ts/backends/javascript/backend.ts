/**
 * The backend for JavaScript models. A model file runs in worker threads. A registered or isolated model runs on this
 * thread.
 */

import { join } from 'node:path';
import type { Logger } from '../../base/logger.js';
import { listInstances } from '../../config/instances.js';
import { modelFileName } from '../../config/platforms.js';
import { at } from '../../config/schema.js';
import type { ScriptInstanceSlot } from '../../native/addon.js';
import { createScriptSlot } from '../../native/runtimes.js';
import type { ModelDefinition } from '../../protocol/model-definition.js';
import { findFile } from '../../repository/files.js';
import type { Backend, OpenedModel, OpenModelRequest } from '../backend.js';
import { recordingFiles } from '../isolation/loaded-files.js';
import { DEFAULT_HANG_SECONDS } from '../isolation/settings.js';
import { completeFromDescription, describe, type SerializableModelDefinition } from './describe.js';
import { watchForHangs } from './hangs.js';
import { importDefinition } from './import.js';
import { SCRIPT_SOURCES } from './loaded-files.js';
import { type InstanceSlotSettings, runInstance, stackOf } from './runner.js';
import { SupervisedModelThread } from './thread.js';

export const script: Backend = {
  declaresTensors: true,
  keepsRowsApart: true,
  detectsHangs: true,

  configure(backendContext) {
    const { engine, config: written, parameters, modelSettings, report } = backendContext;
    const { logger } = backendContext.settings;
    const own = [...written.parameters.keys()].filter((key) => !key.startsWith('nereid.'));
    const settings = Object.fromEntries(own.map((key) => [key, parameters.text(key) ?? '']));

    /** Makes a slot for each instance, and calls `serve` to start the instance in it. */
    async function open(
      { config, version, definition, isIsolated }: OpenModelRequest,
      description: SerializableModelDefinition,
      serve: (assignment: InstanceSlotSettings, slot: ScriptInstanceSlot, index: number) => Promise<unknown>,
    ): Promise<OpenedModel> {
      const completed = completeFromDescription(config, description, written.instance_group.length > 0);
      const length = isIsolated ? 1 : listInstances(completed.instance_group).length;
      const engineId = engine.lifecycle.engineInfo().id;
      const slotSettings = {
        engineId,
        name: config.name,
        version,
        isStateful: Boolean(completed.sequence_batching),
        streams: description.streams,
        hasOwnThread: !definition && !isIsolated,
        // The server watches a worker process from outside.
        hangSeconds: isIsolated ? 0 : (modelSettings.hangSeconds ?? DEFAULT_HANG_SECONDS),
      };
      const slots = Array.from({ length }, () => createScriptSlot(slotSettings));
      const batches = completed.max_batch_size > 0;
      const takesRequests = description.streams || !batches;
      const model = engine.runtimes.openScript(slots, takesRequests, description.concurrency);
      const assignment = {
        engineId,
        takesRequests,
        batches,
        isRagged: batches && completed.input.some(({ allow_ragged_batch }) => allow_ragged_batch),
      };
      const started = await Promise.allSettled(
        slots.map((slot, at) => serve({ ...assignment, slotId: slot.id }, slot, at)),
      );
      const failure = started.find((result) => result.status === 'rejected');
      if (!failure) return { model, config: completed, described: [description.inputs, description.outputs] };
      await engine.models.discard(model);
      throw failure.reason;
    }

    const openModel = async (request: OpenModelRequest) => {
      const { config, folder, version, source, definition, isIsolated, recordFolder } = request;
      const log = labelled(logger, source.label);
      const context = { name: config.name, version, folder: definition ? '' : join(folder, version), settings };
      const openHere = (own: ModelDefinition) =>
        open(request, describe(own), async (at, slot) => {
          await runInstance(own, at, { ...context, log });
          watchForHangs(slot, engine.signal, log, log.error);
        });
      if (definition) return openHere(definition);

      const file = await findFile(context.folder, modelFileName(config), at(config, 'default_model_filename'), report);
      if (!file) return undefined;
      const fail = (error: unknown) => report.error('load-failed', { file }, withoutOurFrames(stackOf(error)));
      if (isIsolated) return importDefinition(file, recordFolder).then(openHere).catch(fail);
      const first = new SupervisedModelThread({ file, context, recordFolder }, log, engine.signal);
      try {
        return await open(request, await first.start(), async (assignment, slot, index) => {
          const thread =
            index === 0 ? first : new SupervisedModelThread({ file, context, recordFolder }, log, engine.signal);
          if (index > 0) await thread.start();
          await thread.serve(assignment, {
            isWanted: () => !slot.isClosed(),
            onStop: () => engine.models.endSequences(config.name, version),
          });
          watchForHangs(slot, engine.signal, log, (problem) => thread.replace(problem));
        });
      } catch (error) {
        await first.stop();
        return fail(error);
      }
    };
    return recordingFiles(backendContext, SCRIPT_SOURCES, openModel);
  },
};

function labelled(logger: Logger, label: string): Logger {
  const at = (level: keyof Logger) => (text: string) => logger[level](`${label}: ${text}`);
  return { debug: at('debug'), info: at('info'), warn: at('warn'), error: at('error') };
}

function withoutOurFrames(stack: string): string {
  const ours = new URL('../..', import.meta.url).pathname;
  const isOurs = (line: string) => /^\s+at /.test(line) && (line.includes('node:') || line.includes(ours));
  return stack
    .split('\n')
    .filter((line) => !isOurs(line))
    .join('\n');
}
