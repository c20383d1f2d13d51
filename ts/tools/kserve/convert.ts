/** Converts KFServing's v1alpha2 InferenceService to KServe's v1beta1. */

import { invalid } from '../../base/errors.js';
import { integer, STRING } from '../../base/rules.js';
import { MAPPING, ManifestMappingReader } from './section.js';
import { checkName, inferenceService, repositoryModel, type YamlMapping } from './service.js';

export const OLD_API_VERSION = 'serving.kubeflow.org/v1alpha2';

const CONTAINER = 'kserve-container';

/** The predictors that serve a model repository. KFServing 0.4 renamed `tensorrt` to `triton`. */
const REPOSITORY_PREDICTORS = ['tensorrt', 'triton'];
const OTHER_PREDICTORS = ['tensorflow', 'pytorch', 'onnx', 'sklearn', 'xgboost', 'lightgbm', 'pmml', 'custom'];

/** The metadata fields that a cluster adds to an object, and that `kubectl get` prints. */
const CLUSTER_METADATA = ['creationTimestamp', 'generation', 'managedFields', 'resourceVersion', 'selfLink', 'uid'];
const LAST_APPLIED = 'kubectl.kubernetes.io/last-applied-configuration';

interface ConvertOptions {
  runtime: string;
  /** Called for everything that is left out, or that will behave differently. */
  warn(message: string): void;
}

/** The settings that a predictor, a transformer and an explainer have in common. */
interface ComponentSettings {
  serviceAccountName?: string;
  minReplicas?: number;
  maxReplicas?: number;
  containerConcurrency?: number;
  logger?: YamlMapping;
  batcher?: YamlMapping;
}

export function convertService(old: YamlMapping, context: ConvertOptions): YamlMapping {
  const root = new ManifestMappingReader(old);
  for (const key of ['apiVersion', 'kind', 'status']) root.take(key);
  const metadata = convertMetadata(root.section('metadata') ?? root.missing('metadata'));
  const spec = root.section('spec') ?? root.missing('spec');
  const endpoint = spec.section('default') ?? spec.missing('default');
  const predictor = convertPredictor(endpoint, context);
  const [transformer, explainer] = ['transformer', 'explainer'].map((key) => convertHelper(endpoint, key, context));
  const canary = convertCanary(spec, predictor, context);
  checkName(metadata.name, 'set metadata.name', canary ? '-canary-predictor' : transformer && '-transformer');
  if (canary) metadata.annotations = { ...metadata.annotations, 'serving.kserve.io/deploymentMode': 'Standard' };
  for (const path of root.unreadPaths()) context.warn(`${path} is left out: it has no counterpart`);
  return inferenceService(metadata, { predictor, transformer, explainer, canary: canary && [canary] });
}

function convertMetadata(metadata: ManifestMappingReader) {
  for (const key of CLUSTER_METADATA) metadata.take(key);
  const { [LAST_APPLIED]: _, ...annotations } = metadata.take<YamlMapping>('annotations', MAPPING) ?? {};
  return {
    name: metadata.take('name'),
    namespace: metadata.take('namespace', STRING),
    labels: metadata.take('labels', MAPPING),
    annotations: Object.keys(annotations).length > 0 ? annotations : undefined,
  };
}

function convertDeployment(component: ManifestMappingReader): ComponentSettings {
  return {
    serviceAccountName: component.take('serviceAccountName', STRING),
    minReplicas: component.take('minReplicas', integer(0)),
    maxReplicas: component.take<number>('maxReplicas', integer(0)) || undefined,
    containerConcurrency: component.take<number>('parallelism', integer(0)) || undefined,
    logger: component.take('logger', MAPPING),
    batcher: component.take('batcher', MAPPING),
  };
}

function convertPredictor(
  endpoint: ManifestMappingReader,
  { runtime, warn }: ConvertOptions,
): ComponentSettings & { model: YamlMapping } {
  const predictor = endpoint.section('predictor') ?? endpoint.missing('predictor');
  const other = OTHER_PREDICTORS.find((key) => predictor.has(key));
  if (other) {
    throw invalid(
      `${predictor.pathOf(other)} is for another server, and only tensorrt and triton convert; ` +
        'lay the model out as REPOSITORY/NAME/1/FILE, and pass the storage URI of REPOSITORY instead',
    );
  }
  const key = REPOSITORY_PREDICTORS.find((known) => predictor.has(known)) ?? 'tensorrt';
  const server = predictor.section(key) ?? predictor.missing(key);
  const version = server.take('runtimeVersion');
  if (version) warn(`${server.pathOf('runtimeVersion')} is left out: '${version}' is a tag of NVIDIA's image`);
  const storageUri = server.take<string>('storageUri', STRING) || server.missing('storageUri');
  const model = repositoryModel(runtime, storageUri, server.take('resources', MAPPING));
  return { ...convertDeployment(predictor), model };
}

/** Converts a transformer or an explainer. */
function convertHelper(
  endpoint: ManifestMappingReader,
  key: string,
  { warn }: ConvertOptions,
): YamlMapping | undefined {
  const helper = endpoint.section(key);
  const custom = helper?.section('custom');
  if (!helper || !custom) {
    if (helper) warn(`${endpoint.pathOf(key)} is left out: only a custom container converts`);
    helper?.takeAll();
    return undefined;
  }
  const container = custom.take<YamlMapping>('container', MAPPING) ?? custom.missing('container');
  return { ...convertDeployment(helper), containers: [{ ...container, name: CONTAINER }] };
}

/** Converts a canary. It needs the Standard mode, since under Knative one manifest cannot state two predictors. */
function convertCanary(
  spec: ManifestMappingReader,
  stable: ComponentSettings,
  context: ConvertOptions,
): YamlMapping | undefined {
  const { warn } = context;
  const trafficPercent = spec.take<number>('canaryTrafficPercent', integer(0, 100)) ?? 0;
  const endpoint = spec.section('canary');
  if (!endpoint && trafficPercent > 0) throw invalid('spec.canaryTrafficPercent needs spec.canary');
  if (!endpoint) return undefined;

  const { maxReplicas, ...predictor } = convertPredictor(endpoint, context);
  const path = endpoint.pathOf('predictor');
  warn("spec.canary needs KServe 0.20 or later with the Gateway API, and sets the deployment mode 'Standard'");
  if (maxReplicas) warn(`${path}.maxReplicas is left out: a canary has a fixed number of replicas`);
  const both = [stable, predictor];
  const usesKnative = both.some(({ minReplicas, containerConcurrency }) => minReplicas === 0 || containerConcurrency);
  // Nothing would wake a predictor that has no replica.
  for (const deployment of both) if (deployment.minReplicas === 0) deployment.minReplicas = 1;
  const most = stable.minReplicas ?? 1;
  if ((predictor.minReplicas ?? 0) > most) {
    warn(`${path}.minReplicas is lowered to ${most}: a canary cannot have more than the default predictor`);
    predictor.minReplicas = most;
  }
  if (usesKnative)
    warn('parallelism, and scaling to zero on requests, are features of Knative, which that mode does not use');
  // Here alone, KServe's CRD requires the container's name.
  const model = { name: CONTAINER, ...predictor.model };
  return { trafficPercent, predictor: { name: 'canary', ...predictor, model } };
}
