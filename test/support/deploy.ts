import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseAllDocuments } from 'yaml';
import { ROOT } from './process.js';

export const DEPLOY = join(ROOT, 'deploy');

/** A checkout of KServe. No package has its CRDs or its runtimes. */
export const { KSERVE_SOURCE } = process.env;

/** An InferenceService manifest for KFServing, the predecessor of KServe. */
export const OLD_MANIFEST = `apiVersion: serving.kubeflow.org/v1alpha2
kind: InferenceService
metadata:
  name: strings
spec:
  default:
    predictor:
      tensorrt:
        storageUri: gs://bucket/repository
  canary:
    predictor:
      tensorrt:
        storageUri: gs://bucket/next
  canaryTrafficPercent: 10
`;

/** A KFServing manifest with every kind of field, as `kubectl get` prints it. */
export const FULL_OLD_MANIFEST = `apiVersion: serving.kubeflow.org/v1alpha2
kind: InferenceService
metadata:
  name: full
  namespace: default
  uid: 5d1c
  resourceVersion: "7"
  labels: { reviewed: "yes" }
  annotations:
    kubectl.kubernetes.io/last-applied-configuration: "{}"
    sidecar.istio.io/inject: "false"
spec:
  default:
    predictor:
      minReplicas: 2
      maxReplicas: 5
      parallelism: 4
      serviceAccountName: reader
      logger: { url: "http://logs.default", mode: all }
      batcher: { maxBatchSize: 8 }
      triton:
        storageUri: s3://bucket/repository
        runtimeVersion: 20.03-py3
        resources: { limits: { nvidia.com/gpu: 1, memory: 8Gi } }
        replicas: 3
    transformer:
      minReplicas: 1
      custom: { container: { name: user-container, image: "tokenize:1" } }
    explainer:
      alibi: { type: AnchorText }
status: { traffic: 100 }
`;

export function objectsIn(text: string) {
  return parseAllDocuments(text, { version: '1.1' }).map((document) => document.toJS());
}

/** The objects in a file. A relative path is under deploy/. */
export function manifest(path: string) {
  return objectsIn(readFileSync(path.startsWith('/') ? path : join(DEPLOY, path), 'utf8'));
}

export const MANIFEST_FILES = ['kserve', 'kubernetes'].flatMap((folder) =>
  readdirSync(join(DEPLOY, folder)).map((file) => `${folder}/${file}`),
);

/** For `expect.poll`, while a server starts. */
export const PATIENTLY = { timeout: 180_000, interval: 200 };
