/** What the built-in steps share: they run on the CPU, declare their tensors, and may read files. */

import { join } from 'node:path';
import { kindOf } from '../../base/files.js';
import { wireType } from '../../config/datatypes.js';
import { at } from '../../config/schema.js';
import type { InstanceFilesAndDevices, StagedModel } from '../../native/addon.js';
import { findFile } from '../../repository/files.js';
import type { Backend, BackendConfigureContext } from '../backend.js';

/**
 * A step's default `max_batch_size`. It is large, since a step reserves no memory for it and should not limit an
 * ensemble.
 */
const DEFAULT_MAX_BATCH_SIZE = 1024;

export const MAX_UINT32 = 2 ** 32 - 1;

export interface StepOpenContext {
  source: InstanceFilesAndDevices;
  /** The data type of each tensor for which the config states one. */
  types: Record<string, string>;
  /** The path of a file in the version's folder or else in the model's. Its absence is reported if it is `required`. */
  find(name: string, options: { required: boolean }): Promise<string | undefined>;
}

/** Opens the step's model, or gives undefined once it has reported why not. */
type StepOpener = (request: StepOpenContext) => Promise<StagedModel | undefined>;

export function step(
  configure: (context: BackendConfigureContext) => StepOpener,
  traits?: Pick<Backend, 'paddingInput'>,
): Backend {
  return {
    ...traits,
    declaresTensors: true,
    // A batch would pad one caller's texts to another's, and saves nothing in a loop over rows.
    merges: 'never',
    isBuiltInStep: true,
    runsOnAnyThread: true,
    sharesWeights: () => true,

    configure(context) {
      const { config, modelSettings, parameters, report } = context;
      if (parameters.text('default-max-batch-size') === undefined)
        modelSettings.defaultMaxBatchSize = DEFAULT_MAX_BATCH_SIZE;
      for (const group of config.instance_group.filter(({ kind }) => kind === 'KIND_GPU')) {
        const problem = `the ${config.backend} step runs only on the CPU`;
        report.error('invalid-config', at(group, 'kind'), problem, 'write `kind: KIND_CPU`');
      }
      const typed = [...config.input, ...config.output].filter(({ data_type }) => data_type !== 'TYPE_INVALID');
      const types = Object.fromEntries(typed.map(({ name, data_type }) => [name, wireType(data_type)]));
      const open = configure(context);

      return async ({ folder, version, source }) => {
        const versionFolder = join(folder, version);
        const find: StepOpenContext['find'] = async (name, { required }) => {
          for (const place of [versionFolder, folder])
            if ((await kindOf(join(place, name))) === 'file') return findFile(place, name, at(config), report);
          return required ? findFile(versionFolder, name, at(config), report) : undefined;
        };
        const model = await open({ source, types, find });
        return model && { model };
      };
    },
  };
}

export function readChoice<const T extends string>(
  { parameters }: BackendConfigureContext,
  key: string,
  options: readonly T[],
): T | undefined {
  return parameters.read(key, `one of ${options.join(', ')}`, (text) =>
    options.find((option) => option === text.toLowerCase()),
  );
}

export function readFraction({ parameters }: BackendConfigureContext, key: string): number | undefined {
  return parameters.read(key, 'a number from 0 to 1', (text) =>
    text && Number(text) >= 0 && Number(text) <= 1 ? Number(text) : undefined,
  );
}

export function readCount({ parameters }: BackendConfigureContext, key: string, max = MAX_UINT32): number | undefined {
  return parameters.read(key, `an integer from 1 to ${max}`, (text) =>
    /^[1-9]\d*$/.test(text) && Number(text) <= max ? Number(text) : undefined,
  );
}
