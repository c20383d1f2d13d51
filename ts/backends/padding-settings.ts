/** The `nereid.pad` parameters, which let requests of different lengths share a batch. */

import type { ParameterReader } from '../config/parameters.js';

export interface PaddingSettings {
  /** The value to pad each input with, by the input's name. */
  values: Map<string, string>;
  /** Pairs of an output's name and the axis to trim the padding from, or `none`. */
  axes: [string, string][];
  bounds: number[] | undefined;
}

export function readPadding(parameters: ParameterReader): PaddingSettings | undefined {
  const values = parameters.read('nereid.pad', 'a list such as "input_ids=0, attention_mask=0"', readPairs);
  const axes = parameters.read('nereid.trim', 'a list such as "logits=1"', readPairs);
  const bounds = parameters.read('nereid.pad_buckets', 'lengths such as "32, 64, 128"', (text) =>
    /^\d{1,9}(\s*,\s*\d{1,9})*$/.test(text)
      ? text
          .split(',')
          .map(Number)
          .sort((a, b) => a - b)
      : undefined,
  );
  if (!values && !axes && !bounds) return undefined;
  return { values: new Map(values), axes: axes ?? [], bounds };
}

function readPairs(text: string): [string, string][] | undefined {
  const pairs = text.split(',').map((pair) => /^\s*(.+?)\s*=\s*([^=]*?)\s*$/.exec(pair)?.slice(1) as [string, string]);
  return pairs.every(Boolean) ? pairs : undefined;
}
