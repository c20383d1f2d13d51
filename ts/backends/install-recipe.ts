/** How a backend tells `nereid install` to fetch its runtime. */

import type { Logger } from '../base/logger.js';
import type { Engine } from '../native/engine.js';
import type { RuntimeInstallation } from './discovery/runtime.js';

/** The pip flag that forbids building from source. */
export const ONLY_WHEELS = '--only-binary=:all:';

/** The pip flag that leaves out dependencies, which are of use only if native libraries come through them. */
export const NO_DEPENDENCIES = '--no-deps';

/** The options of `nereid install`, with the engine and the logger that a recipe's steps use. */
export interface InstallOptionsWithEngine {
  engine: Engine;
  logger: Logger;
  indexUrl?: string | undefined;
  /** The TensorRT to fetch headers for, instead of the first that is found. */
  tensorRtPath?: string | undefined;
}

/** Something that `nereid install` takes as an argument. */
export interface InstallTargetHelp {
  name: string;
  /** Its line in `nereid install --help`. */
  help: string;
}

/** A Python package that contains a runtime's library. */
export interface PipPackage extends InstallTargetHelp {
  /** Other names that `nereid install` accepts for it. */
  aliases?: string[];
  /** The package as pip names it, without a version. */
  requirement: string;
  pipFlags: string[];
  /** A version bound such as `<2.17`, which applies unless the user asks for a version. */
  bound?: string;
}

/** A package, with the version that the user asked for, if any. */
export interface RequestedPackage extends PipPackage {
  version: string | undefined;
}

export interface InstallRecipe {
  packages: PipPackage[];
  /** What else can be installed for this runtime, without pip. */
  extras?: (InstallTargetHelp & { run(context: InstallOptionsWithEngine): Promise<void> })[];
  /** Converts a release as the user named it to the one that is published. */
  resolve?(release: RequestedPackage): RequestedPackage;
  /** Runs once a package is in `folder`, for example to compile a bridge. */
  finish?(installation: RuntimeInstallation, folder: string, context: InstallOptionsWithEngine): Promise<void>;
}
