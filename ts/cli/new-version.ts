/** What `init` and `pull` share in adding a version. */

import { invalid } from '../base/errors.js';
import { type Flag, type FlagValueType, flag, SWITCH } from '../options/arguments.js';
import { printShares } from '../protocol/traffic.js';
import type { NewVersion } from '../tools/new-version.js';

export interface NewVersionFlags {
  newVersion?: boolean;
  traffic?: number;
}

const PERCENT: FlagValueType<number> = {
  placeholder: 'PERCENT',
  wanted: 'a percentage from 0 to 100',
  parse: (text) =>
    /^\d+(\.\d+)?%?$/.test(text) && Number.parseFloat(text) <= 100 ? Number.parseFloat(text) : undefined,
};

export const NEW_VERSION_FLAGS: Flag<NewVersionFlags>[] = [
  flag(
    'new-version',
    SWITCH,
    'Add it as the next version of a model that is there.',
    (state: NewVersionFlags, isOn) => {
      state.newVersion = isOn;
    },
  ),
  flag('traffic', PERCENT, "The new version's share of the requests. Default: 0", (state: NewVersionFlags, percent) => {
    state.traffic = percent;
  }),
];

/** The share of the version to add, or undefined if the command adds a model. */
export function readNewVersionShare({ newVersion, traffic }: NewVersionFlags): number | undefined {
  if (traffic !== undefined && !newVersion)
    throw invalid('--traffic is the share of a new version; pass --new-version');
  return newVersion ? (traffic ?? 0) : undefined;
}

export function describeNewVersion({ name, version, shares }: NewVersion & { name: string }): string {
  return [
    `added version ${version} to '${name}', whose nereid.traffic is now "${printShares(shares)}"`,
    'a server in poll mode takes it up by itself; in explicit mode, load the model again',
    `try it:    /v2/models/${name}/versions/${version}`,
  ].join('\n');
}
