/** Changes the traffic shares of a model that is serving, and remembers the shares that were set by a call. */

import type { ServerContext } from '../../backends/context.js';
import { DiagnosticCollector } from '../../base/diagnostic.js';
import { invalid, NereidError } from '../../base/errors.js';
import { printShares } from '../../protocol/traffic.js';
import type { TrafficShares } from '../../protocol/types.js';
import { type ModelFolder, readModel } from '../../repository/folder.js';
import type { ModelStagingResult } from '../load/load.js';
import { checkVersionsForShares, readWrittenTraffic } from '../load/traffic.js';
import type { ModelRecord } from './registry.js';

/** Shares that were set by a call. They hold through reloads, until the config's own shares change. */
export interface TrafficOverride {
  shares: TrafficShares;
  /** The config's shares at the time of the call, as `printShares` gives them. Empty if it had none. */
  replaces: string;
}

export class TrafficControl {
  /** The overrides, by model. */
  readonly overrides = new Map<string, TrafficOverride>();
  /** Called after `overrides` has changed, unless a load or an unload did that. */
  onOverride: (() => void) | undefined;
  readonly #context: ServerContext;

  constructor(context: ServerContext) {
    this.#context = context;
  }

  /** Sets the shares for a call. A load that is under way takes them over when it publishes. */
  override(name: string, record: ModelRecord | undefined, shares: TrafficShares): void {
    if (!record?.serving || !record.versions)
      throw new NereidError(
        'NOT_FOUND',
        `model '${name.slice(0, 200)}' is not loaded; load it, and then set its shares`,
      );
    const fault = checkVersionsForShares(name, record.versions, shares);
    if (fault) throw invalid(`${fault.problem}; ${fault.fix}`);
    this.#apply(name, shares);
    this.overrides.set(name, { shares, replaces: printShares(record.serving.traffic.shares ?? {}) });
    this.onOverride?.();
  }

  /** The shares that a load starts with: those of an override that still holds, or else the config's. */
  choose({ status: { name }, traits: { traffic, versions } }: ModelStagingResult): TrafficShares | undefined {
    const override = this.overrides.get(name);
    if (!override) return traffic.shares;
    const isReplaced = override.replaces !== printShares(traffic.shares ?? {});
    const fault = isReplaced ? undefined : checkVersionsForShares(name, versions, override.shares);
    if (!isReplaced && !fault) return override.shares;
    if (fault)
      this.#context.settings.logger.warn(`the traffic shares that a call set no longer hold: ${fault.problem}`);
    this.overrides.delete(name);
    return traffic.shares;
  }

  /** Applies an edit of the model's config that changes its shares and nothing else. Returns whether it was one. */
  async applyEdit({ name, serving, versions }: ModelRecord, folder: ModelFolder): Promise<boolean> {
    const report = new DiagnosticCollector();
    // A copy from a bucket is made of links to the cached files, so only the config is downloaded.
    const copy = await folder.remote?.copy();
    const model = await readModel({ ...folder, path: copy?.path ?? folder.path }, this.#context.settings, report)
      .catch(() => undefined)
      .finally(() => copy?.release());
    const edited = model && readWrittenTraffic(model.config, report);
    if (!serving || !versions || !edited?.shares || report.failed) return false;
    const { shares, otherConfig } = serving.traffic;
    const isSame = printShares(edited.shares) === printShares(shares ?? {});
    const hasSameVersions = model?.versions.join() === [...versions.keys()].join();
    if (isSame || !hasSameVersions || edited.otherConfig !== otherConfig) return false;
    if (checkVersionsForShares(name, versions, edited.shares)) return false;
    this.#apply(name, edited.shares);
    this.overrides.delete(name);
    this.onOverride?.();
    serving.traffic = edited;
    return true;
  }

  #apply(name: string, shares: TrafficShares): void {
    const { engine, settings } = this.#context;
    engine.models.setTrafficShares(name, Object.entries(shares));
    settings.logger.info(`the traffic shares of '${name}' are now ${printShares(shares)}`);
  }
}
