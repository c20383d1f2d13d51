import type { DiagnosticCollector } from '../base/diagnostic.js';
import { at, type ModelConfig } from '../config/schema.js';
import { readTraffic } from '../config/traffic.js';

export function isVersion(name: string): boolean {
  return /^(0|[1-9]\d*)$/.test(name) && BigInt(name) < 2n ** 63n;
}

/** The version that was probably intended by a folder name such as `v2`, `02` or `2.0`. */
export function intendedVersion(name: string): number | undefined {
  return Number(/^(?:v|version)?[-_ ]?(\d{1,15})(?:\.\d+)*$/i.exec(name)?.[1]) || undefined;
}

/**
 * The versions to serve, as `version_policy` selects them. `present` must be in ascending order. A config with traffic
 * shares and no policy is given one: the versions that the shares name, and the latest, so that it can be tried by number.
 */
export function selectVersions(config: ModelConfig, present: readonly bigint[], report: DiagnosticCollector): bigint[] {
  const shares = readTraffic(config, report);
  if (shares && !config.version_policy) {
    const versions = present.filter((version) => String(version) in shares || version === present.at(-1));
    config.version_policy = { specific: { versions } };
  }
  const { latest, specific } = config.version_policy ?? { latest: { num_versions: 1 } };
  if (latest) return present.slice(Math.max(0, present.length - latest.num_versions));
  if (!specific) return [...present];
  specific.versions.forEach((version, index) => {
    if (present.includes(version)) return;
    report.warning(
      'missing-version',
      at(specific, 'versions', index),
      `model '${config.name}' has no folder for version ${version}`,
    );
  });
  return present.filter((version) => specific.versions.includes(version));
}
