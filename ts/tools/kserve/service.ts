/** The parts of an InferenceService that Nereid serves. */

import { invalid } from '../../base/errors.js';
import { MANIFEST } from '../../base/package.js';
import { isRecord } from '../../base/rules.js';

/** A YAML mapping in a Kubernetes manifest. */
export type YamlMapping = Record<string, unknown>;

export const API_VERSION = 'serving.kserve.io/v1beta1';

/** The ClusterServingRuntime in deploy/kserve/runtime.yaml. */
export const DEFAULT_RUNTIME = 'nereid';

export const GPU = 'nvidia.com/gpu';

/** KServe's rule for a name. */
const NAME = /^[a-z]([-a-z0-9]*[a-z0-9])?$/;
const MAX_DNS_LABEL = 63;

export function inferenceService(metadata: YamlMapping, spec: YamlMapping): YamlMapping {
  return { apiVersion: API_VERSION, kind: 'InferenceService', metadata, spec };
}

/** `suffix` is the longest that KServe adds to the name, for the Service of one of its components. */
export function checkName(name: unknown, fix: string, suffix = '-predictor'): string {
  const most = MAX_DNS_LABEL - suffix.length;
  if (typeof name === 'string' && NAME.test(name)) {
    if (name.length <= most) return name;
    throw invalid(`'${name}' is too long once KServe adds '${suffix}'; ${fix}, with up to ${most} characters`);
  }
  const problem = name ? `'${name}' cannot name an InferenceService` : 'the InferenceService has no name';
  throw invalid(`${problem}; ${fix}, with up to ${most} of a-z, 0-9 and '-', and a letter first`);
}

/** A predictor's `model`. The format `triton` stands for a whole repository, whatever frameworks are in it. */
export function repositoryModel(runtime: string, storageUri: string, resources?: unknown): YamlMapping {
  checkStorageUri(storageUri);
  const usesGpu = isRecord(resources) && isRecord(resources.limits) && Number(resources.limits[GPU]) > 0;
  return {
    modelFormat: { name: 'triton' },
    runtime,
    // `runtimeVersion` replaces the image's tag. It is set only for our runtime, since another's tags are unknown.
    runtimeVersion: usesGpu && runtime === DEFAULT_RUNTIME ? `${MANIFEST.version}-gpu` : undefined,
    protocolVersion: 'v2',
    storageUri,
    resources,
  };
}

/** Rejects the URI forms that only Triton knows, since KServe does the download. */
function checkStorageUri(uri: string): void {
  if (/^(s3|gs|https?):\/\/[^/]*@/.test(uri))
    throw invalid('the storage URI has a password in it; put that in a secret of the service account');
  if (uri.startsWith('as://'))
    throw invalid('KServe does not read as://; write https://ACCOUNT.blob.core.windows.net/CONTAINER/PATH');
  if (/^s3:\/\/[^/]*:/.test(uri))
    throw invalid(
      "KServe takes no host in an s3:// URI; write s3://BUCKET/PATH, and annotate the service account's secret with serving.kserve.io/s3-endpoint",
    );
}
