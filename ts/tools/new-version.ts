/** Adds a version to a model that a repository has, with the traffic share that it starts with. */

import { lstat, mkdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { DiagnosticCollector } from '../base/diagnostic.js';
import { invalid, LoadError, NereidError } from '../base/errors.js';
import { kindOf, list } from '../base/files.js';
import { readConfig } from '../config/parse.js';
import { quote } from '../config/print.js';
import { at, type ModelConfig } from '../config/schema.js';
import { readTraffic, TRAFFIC } from '../config/traffic.js';
import { printShares } from '../protocol/traffic.js';
import type { TrafficShares } from '../protocol/types.js';
import { present, type StagingArea } from '../repository/staging.js';
import { readConfigText } from '../repository/text.js';
import { isVersion, selectVersions } from '../repository/versions.js';

export const CONFIG_FILE = 'config.pbtxt';

/** A model's config and versions, as they are on the disk. A model with no config file has an empty one. */
export interface ExistingModel {
  name: string;
  folder: string;
  text: string;
  /** What the file's lines end with. In `text` they end with a line feed. */
  newline: string;
  config: ModelConfig;
  /** In ascending order. */
  versions: bigint[];
}

export interface NewVersion {
  version: string;
  /** The shares of all versions, the new one included. */
  shares: TrafficShares;
}

export async function readExistingModel(repository: string, name: string): Promise<ExistingModel> {
  const folder = join(repository, name);
  const names = (await kindOf(folder)) === 'folder' ? await list(folder) : [];
  const versions = names.filter(isVersion).map(BigInt);
  if (versions.length === 0)
    throw new NereidError(
      'NOT_FOUND',
      `${folder} has no version to add to; name the model with --name, or leave out --new-version`,
    );
  const report = new DiagnosticCollector();
  const file = join(folder, CONFIG_FILE);
  // The new version would take all the traffic under a config that is not edited.
  const otherConfigs = names.includes('configs') && join(folder, 'configs');
  const isLink = names.includes(CONFIG_FILE) && (await lstat(file)).isSymbolicLink();
  if (otherConfigs || isLink)
    throw invalid(
      `${otherConfigs ? `${otherConfigs} has more configs` : `${file} is a link`}, and --new-version edits one plain file; write ${TRAFFIC} yourself, and then add the version's folder`,
    );
  const text = names.includes(CONFIG_FILE) ? await readConfigText(file, report) : '';
  const config = text === undefined ? undefined : readConfig(text, file, report)?.config;
  if (config) readTraffic(config, report);
  if (text === undefined || !config || report.failed)
    throw new LoadError(`the config of '${name}' has a mistake, so nothing was written`, report.errors);
  const newline = text && (await readFile(file)).includes('\r') ? '\r\n' : '\n';
  return { name, folder, text, newline, config, versions: versions.sort((a, b) => (a < b ? -1 : 1)) };
}

/** The next version gets `percent` of the traffic, and the others share the rest as they do now. */
export function planNewVersion({ config, versions }: ExistingModel, percent: number): NewVersion {
  const report = new DiagnosticCollector();
  const version = String((versions.at(-1) ?? 0n) + 1n);
  const current = readTraffic(config, report) ?? { [String(selectVersions(config, versions, report).at(-1))]: 100 };
  const scaled = Object.entries(current).map(([number, share]) => [number, (share * (100 - percent)) / 100]);
  return { version, shares: { ...Object.fromEntries(scaled), [version]: percent } };
}

/** Writes the model's config into the staging area, with the new shares and any more `parameters`. Comments stay. */
export async function stageConfig(
  staging: StagingArea,
  model: ExistingModel,
  { version, shares }: NewVersion,
  parameters: Record<string, string> = {},
): Promise<void> {
  const file = join(model.folder, CONFIG_FILE);
  const changes = Object.entries({ ...parameters, [TRAFFIC]: printShares(shares) });
  const text = changes.reduce((edited, [key, value]) => setParameter(edited, model.config, key, value), model.text);
  const report = new DiagnosticCollector();
  const config = readConfig(text, file, report)?.config;
  const [key, value] = changes.find(([key, value]) => config?.parameters.get(key)?.string_value !== value) ?? [];
  if (!config || key) throw invalid(`cannot set ${key} to "${value}" in ${file}; remove that parameter, and try again`);
  const loaded = selectVersions(config, [...model.versions, BigInt(version)], report).map(String);
  const unloaded = Object.keys(shares).find((each) => (each === version || shares[each]) && !loaded.includes(each));
  if (unloaded)
    throw invalid(
      `version ${unloaded} would not be loaded; remove version_policy from ${file}, since ${TRAFFIC} then names the versions`,
    );
  await mkdir(join(staging.models, model.name), { recursive: true });
  await writeFile(join(staging.models, model.name, CONFIG_FILE), text.replaceAll('\n', model.newline));
}

/** Moves a model's staged version and config into the repository, after any `added` models that the version calls. */
export async function publishVersion(
  staging: StagingArea,
  repository: string,
  { name, folder, text }: ExistingModel,
  { version }: NewVersion,
  added: readonly string[] = [],
): Promise<void> {
  if ((await readExistingModel(repository, name)).text !== text)
    throw invalid(`the config in ${folder} was edited meanwhile, so nothing was written; try again`);
  const config = join(name, CONFIG_FILE);
  // The config goes before the version, which without its shares would take all the traffic.
  staging.publish([...added, config, join(name, version)], await present(repository, [config]));
}

function setParameter(text: string, config: ModelConfig, key: string, value: string): string {
  const old = config.parameters.get(key)?.string_value;
  if (old === undefined) {
    const line = `parameters { key: ${quote(key)} value { string_value: ${quote(value)} } }\n`;
    return text === '' || text.endsWith('\n') ? text + line : `${text}\n${line}`;
  }
  const lines = text.split('\n');
  const first = (at(config, 'parameters', key)?.line ?? 1) - 1;
  const rest = lines.slice(first).join('\n');
  const edited = rest.replace(/(?<=^[^#\n]*string_value\s*:\s*)(["'])(.*?)\1/gm, (literal, _, inner) =>
    inner === old ? quote(value) : literal,
  );
  return [...lines.slice(0, first), edited].join('\n');
}
