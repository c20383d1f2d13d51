/** Finds the model to optimize, and within an ensemble the member that is converted. */

import { stat } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import type { ServerContext } from '../../backends/context.js';
import { describeFile } from '../../backends/formats.js';
import { inspectFile, withinFolder } from '../../backends/model-file.js';
import { DiagnosticCollector } from '../../base/diagnostic.js';
import { invalid, LoadError } from '../../base/errors.js';
import { kindOf, list } from '../../base/files.js';
import { suggest } from '../../base/suggest.js';
import { modelFileName } from '../../config/platforms.js';
import type { ModelConfig } from '../../config/schema.js';
import { TRAFFIC, withTraffic } from '../../config/traffic.js';
import { versionModelsOf } from '../../config/version-models.js';
import { listModels } from '../../models/control/startup.js';
import { readModel } from '../../repository/folder.js';
import { SOURCE_KINDS, type SourceKind } from './candidates.js';

/** A model of a repository, with its config as it is written. */
export interface StoredModel {
  name: string;
  folder: string;
  config: ModelConfig;
  /** Whether it splits its traffic. `config` then serves `version` alone instead. */
  hasShares: boolean;
  /** The version that is served. */
  version: string;
  /** The other versions that its policy serves. */
  otherVersions: bigint[];
}

/** A file that can be converted. A SavedModel's path is its folder. */
export interface SourceFile {
  kind: SourceKind;
  path: string;
}

/** The model that is being optimized. */
export interface SourceModel {
  /** The repositories that have the model and its members. */
  repositories: string[];
  /** The model that callers name. */
  entry: StoredModel;
  /** The models of an ensemble's steps. Empty for any other model. */
  members: StoredModel[];
  /** The model that is converted: `entry`, or else its member with the largest files. */
  network: StoredModel;
  source: SourceFile;
}

const SOURCES = 'optimize takes TorchScript, a torch.export program, ONNX, a TensorFlow SavedModel or a tree model';

export async function findSourceModel(
  name: string,
  repositories: string[],
  { engine, settings }: ServerContext,
): Promise<SourceModel> {
  const folders = await listModels({ ...settings, modelRepository: repositories });
  const read = async (wanted: string, version = -1n): Promise<StoredModel> => {
    const folder = folders.find((each) => each.name === wanted);
    const names = folders.map((each) => each.name);
    if (!folder) throw invalid(`there is no model or file '${wanted}'; ${suggest(wanted, names)}`);
    if (folder.remote)
      throw invalid(`model '${wanted}' is in a bucket; copy it to a local repository, and optimize that`);
    const report = new DiagnosticCollector({ file: folder.path });
    const model = await readModel(folder, settings, report);
    if (!model || report.failed) throw new LoadError(`model '${wanted}' cannot be read`, report.errors);
    const served = model.versions.includes(version) ? version : model.versions.at(-1);
    const hasShares = model.config.parameters.has(TRAFFIC);
    const onlyServed = { specific: { versions: served === undefined ? [] : [served] } };
    return {
      name: wanted,
      folder: resolve(folder.path),
      config: hasShares ? { ...withTraffic(model.config, undefined), version_policy: onlyServed } : model.config,
      hasShares,
      version: String(served),
      otherVersions: model.versions.filter((each) => each !== served),
    };
  };
  const entry = await read(name);
  const ownModel = versionModelsOf(entry.config).get(entry.version);
  if (ownModel) throw invalid(`version ${entry.version} of '${name}' is the model '${ownModel}'; optimize that`);
  const steps = new Map(entry.config.ensemble_scheduling?.step.map((step) => [step.model_name, step.model_version]));
  const members = await Promise.all([...steps].map(([member, version]) => read(member, version)));

  const examine = async (network: StoredModel) => {
    const path = join(network.folder, network.version, modelFileName(network.config));
    const file = await withinFolder(path);
    const inspection =
      modelFileName(network.config) && (await kindOf(file)) === 'file' ? await inspectFile(engine, file) : undefined;
    const kind = SOURCE_KINDS.find((each) => each === inspection?.kind);
    const source = kind && { kind, path: kind === 'saved_model' ? path : file };
    return { network, inspection, source, bytes: await sizeOf(join(network.folder, network.version)) };
  };
  const examined = await Promise.all((members.length > 0 ? members : [entry]).map(examine));
  const chosen = examined.filter(({ source }) => source).sort((a, b) => b.bytes - a.bytes)[0];
  if (chosen?.source) return { repositories, entry, members, network: chosen.network, source: chosen.source };
  if (members.length > 0) throw invalid(`no step of ensemble '${name}' has a file to convert; ${SOURCES}`);
  const inspection = examined[0]?.inspection;
  const what =
    inspection && inspection.kind !== 'unknown' ? describeFile(inspection) : `for the ${entry.config.backend} backend`;
  throw invalid(`model '${name}' is ${what}; ${SOURCES}`);
}

/** The bytes in a file, or in all the files under a folder. */
export async function sizeOf(path: string): Promise<number> {
  const kind = await kindOf(path);
  if (kind !== 'folder') return kind === 'file' ? (await stat(path)).size : 0;
  const sizes = await Promise.all((await list(path)).map((name) => sizeOf(join(path, name))));
  return sizes.reduce((sum, size) => sum + size, 0);
}
