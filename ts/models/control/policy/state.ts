/**
 * What the load policy knows of a model. The policy, in this folder, is pure: it takes plain data and the time, and
 * returns decisions. The driver, in the folder above, reads the repositories and carries the decisions out.
 */

/** The facts about one model that decisions depend on. A model that was never tried has no state. */
export interface ModelControlState {
  readonly name: string;
  /** Set while the model serves requests. */
  readonly serving?: ServedFolderFingerprint | undefined;
  /** The versions that the model serves, or served until it was evicted. Unset if it failed or was unloaded. */
  readonly versions?: ReadonlyMap<string, unknown> | undefined;
  /** The fingerprint that the model's folder had at the last attempt to load from it. */
  readonly triedFingerprint?: string | undefined;
  /** Set if the last load failed. An earlier load may still be serving. */
  readonly failure?: LoadBackoffState | undefined;
  /** The models that an ensemble's steps call. Empty for other models. */
  readonly members?: readonly string[] | undefined;
  /** Whether the model is loaded only because an ensemble needs it. */
  readonly isImplicit?: boolean | undefined;
}

export interface ServedFolderFingerprint {
  /** The fingerprint of the folder that the model was loaded from. Unset if the model is pinned: see `isPinned`. */
  readonly fingerprint: string | undefined;
  /** The fingerprint that the folder had when a config came with the load request. That config stays until it changes. */
  readonly overriddenFingerprint?: string | undefined;
}

/** A model's most recent failed load. */
export interface LoadBackoffState {
  /** When the load failed, in milliseconds on a monotonic clock. */
  readonly at: number;
  /** The fingerprint of the model's folder. Unset if a config or files came with the load request. */
  readonly fingerprint: string | undefined;
  /** How many loads in a row have failed with this fingerprint. */
  readonly count: number;
  /** Whether the cause was an object store, which may recover without any change to the files. */
  readonly isStorageError: boolean;
}

/**
 * Whether a model serves from a config, files or code that came with its load request. The repository could not
 * restore such a model, so the server never evicts or reloads it on its own.
 */
export function isPinned(model: ModelControlState | undefined): boolean {
  return model?.serving !== undefined && !model.serving.fingerprint;
}
