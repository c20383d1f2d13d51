/** The values of those of Triton's flags that have a syntax of their own. */

import { parseBoolean } from '../base/boolean.js';
import { invalid } from '../base/errors.js';
import { convert, count, type FlagValueType, form } from './arguments.js';
import { applyConfigKey, merging, single } from './syntax.js';

type SettingsByBackend = Readonly<Record<string, Readonly<Record<string, string>>>>;

/** Adds one setting of `--backend-config`. Without a backend, it is for all of them. */
export function withBackendSetting(
  config: SettingsByBackend | undefined,
  [backend = '*', key = '', value = '']: string[],
): SettingsByBackend {
  return { ...config, [backend]: { ...config?.[backend], [key]: value } };
}

/** `--cache-config`, which gives the response cache's size. */
export const CACHE_CONFIG = merging<number, string[]>(
  form('local,size=BYTES', /^(\w+,[^=]+)=(.*)$/),
  (size, pair, context) => {
    if (pair[0]?.startsWith('redis,'))
      throw invalid('this release has no Redis cache; write --cache-config=local,size=BYTES');
    return applyConfigKey({ 'local,size': single(count('BYTES')) }, size, pair, context);
  },
);

export const RATE_LIMIT_MODE: FlagValueType<boolean> = {
  placeholder: 'off|execution_count',
  wanted: 'off or execution_count',
  parse: (value) => (value.toLowerCase() === 'execution_count' ? true : parseBoolean(value)),
};

export const RATE_LIMIT_RESOURCE = convert(
  form('NAME:COUNT[:GPU]', /^([^:]+):(\d{1,9})(?::(\d{1,4}))?$/),
  ([name = '', amount, gpu]) => ({
    name,
    count: Number(amount),
    gpu: gpu === undefined ? undefined : Number(gpu),
  }),
);

export const COMPUTE_CAPABILITY: FlagValueType<number> = {
  placeholder: 'X.Y',
  wanted: 'a number such as 7.5',
  parse: (value) => (/^\d+(\.\d+)?$/.test(value) ? Number(value) : undefined),
};
