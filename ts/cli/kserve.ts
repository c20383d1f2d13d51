/** `nereid kserve`: an InferenceService, from a storage URI or from an old manifest. */

import { text as readAll } from 'node:stream/consumers';
import { invalid, NereidError } from '../base/errors.js';
import { kindOf, readText } from '../base/files.js';
import { count, describeFlags, type FlagValueType, flag, parseArguments, text } from '../options/arguments.js';
import { convertService, OLD_API_VERSION } from '../tools/kserve/convert.js';
import {
  API_VERSION,
  checkName,
  DEFAULT_RUNTIME,
  GPU,
  inferenceService,
  repositoryModel,
  type YamlMapping,
} from '../tools/kserve/service.js';

interface KserveFlags {
  runtime: string;
  name?: string;
  namespace?: string;
  'service-account'?: string;
  gpus?: number;
  'min-replicas'?: number;
  'max-replicas'?: number;
}

function option<Key extends keyof KserveFlags>(key: Key, type: FlagValueType<KserveFlags[Key]>, help: string) {
  return flag(key, type, help, (state: KserveFlags, value) => Object.assign(state, { [key]: value }));
}

const RUNTIME_FLAG = option('runtime', text('NAME'), `The serving runtime. Default: ${DEFAULT_RUNTIME}`);

const URI_FLAGS = [
  option('name', text('NAME'), 'Default: the last part of the URI'),
  option('namespace', text('NAME'), "Default: kubectl's"),
  option('service-account', text('NAME'), "The account that holds the storage's credentials."),
  option('gpus', count('N'), 'GPUs for each replica. It also selects the GPU image. Default: 0'),
  option('min-replicas', count('N'), 'Default: 1'),
  option('max-replicas', count('N', 1), "Default: KServe's"),
];

export const KSERVE_HELP = `Usage: nereid kserve STORAGE_URI [FLAGS]
       nereid kserve FILE [--runtime=NAME]

Prints a KServe InferenceService for the repository at a URI such as gs://bucket/models. Given a FILE, or - for
standard input, it converts the v1alpha2 InferenceServices there, and warns of whatever it cannot carry over.
The cluster needs the runtime in deploy/kserve/runtime.yaml.

${describeFlags([RUNTIME_FLAG, ...URI_FLAGS])}`;

export async function kserve(args: readonly string[]): Promise<number> {
  const state: KserveFlags = { runtime: DEFAULT_RUNTIME };
  // To the parser, a lone dash would be a flag.
  const dashes = args.filter((arg) => arg === '-');
  const rest = args.filter((arg) => arg !== '-');
  const sources = [...parseArguments(rest, [RUNTIME_FLAG, ...URI_FLAGS], state), ...dashes];
  const [source] = sources;
  if (source === undefined || sources.length > 1)
    throw invalid('name one storage URI or one manifest, as in `nereid kserve gs://bucket/models`');

  // Imported late, since yaml would add to the start of every command.
  const { parseManifests, printManifests } = await import('../tools/kserve/yaml.js');
  if (/^[a-z][a-z\d+.-]*:\/\//i.test(source)) {
    process.stdout.write(printManifests([serviceFor(source, state)]));
    return 0;
  }
  const stray = URI_FLAGS.find(({ name }) => name in state);
  if (stray) throw invalid(`--${stray.name} goes with a storage URI; for a manifest, edit the result instead`);
  const [file, content] =
    source === '-' ? ['standard input', await readAll(process.stdin)] : [source, await read(source)];
  process.stdout.write(printManifests(convertAll(parseManifests(content, file), file, state.runtime)));
  return 0;
}

async function read(file: string): Promise<string> {
  const found = await kindOf(file);
  if (found === 'file') return readText(file);
  const problem = found === 'folder' ? 'is a folder' : 'does not exist';
  throw invalid(`${file} ${problem}; name a manifest, or a URI that the cluster can read, such as pvc://claim/models`);
}

function serviceFor(storageUri: string, state: KserveFlags): YamlMapping {
  const { namespace, gpus, 'min-replicas': minReplicas, 'max-replicas': maxReplicas } = state;
  const path = storageUri.replace(/^.*?:\/\/|[?#].*/g, '').split('/');
  const last = path.findLast(Boolean);
  if (!last) throw invalid(`${storageUri} names no repository; write it as in gs://bucket/models`);
  if (maxReplicas !== undefined && maxReplicas < (minReplicas ?? 1))
    throw invalid(`--max-replicas=${maxReplicas} is less than --min-replicas=${minReplicas}`);

  const derived = last
    .toLowerCase()
    .replaceAll(/[^a-z\d]+/g, '-')
    .replaceAll(/^-|-$/g, '');
  const name = checkName(state.name ?? derived, 'pass --name');
  const model = repositoryModel(state.runtime, storageUri, gpus ? { limits: { [GPU]: gpus } } : undefined);
  const predictor = { serviceAccountName: state['service-account'], minReplicas, maxReplicas, model };
  return inferenceService({ name, namespace }, { predictor });
}

/** Converts each v1alpha2 InferenceService. Other objects, such as a service account and its secret, pass through. */
function convertAll(manifests: YamlMapping[], file: string, runtime: string): YamlMapping[] {
  const isOld = ({ apiVersion, kind }: YamlMapping) => apiVersion === OLD_API_VERSION && kind === 'InferenceService';
  if (!manifests.some(isOld)) {
    const found = manifests.map(({ apiVersion = '(no apiVersion)', kind = '(no kind)' }) => `${apiVersion} ${kind}`);
    const fix = found.includes(`${API_VERSION} InferenceService`)
      ? `its v1beta1 one needs only \`runtime: ${runtime}\` in spec.predictor.model`
      : `it has ${found.join(', ') || 'nothing'}`;
    throw invalid(`${file} has no InferenceService of ${OLD_API_VERSION}; ${fix}`);
  }
  return manifests.map((manifest) => {
    const name = (manifest.metadata as YamlMapping | undefined)?.name;
    const place = name ? `${file}, '${name}'` : file;
    const warn = (message: string) => console.error(`warning: ${place}: ${message}`);
    if (!isOld(manifest) && /^serving\.(kubeflow\.org|kserve\.io)/.test(String(manifest.apiVersion)))
      warn(`this ${manifest.kind} of ${manifest.apiVersion} is copied as it is`);
    try {
      return isOld(manifest) ? convertService(manifest, { runtime, warn }) : manifest;
    } catch (error) {
      throw error instanceof NereidError ? invalid(`${place}: ${error.message}`) : error;
    }
  });
}
