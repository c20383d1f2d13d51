/** The HTTP API as a table, from which both the router and the OpenAPI description are made. */

import { invalid } from '../../base/errors.js';
import { isRecord, show } from '../../base/rules.js';
import type { EncodedRequestInfo } from '../../native/requests.js';
import type { Permission } from '../../options/keys.js';
import type { ApiGroup } from '../../options/restrictions.js';
import type { RemoteControlApiName } from '../../service/policy.js';
import type { ProtocolService } from '../../service/service.js';
import type { RegionKind } from '../../service/shared-memory.js';
import { describeCohereError, rerankDocuments } from '../cohere/rerank.js';
import { createChatCompletion, createCompletion } from '../openai/completions.js';
import { createEmbeddings, describeModel, listModels } from '../openai/embeddings.js';
import { describeError } from '../openai/errors.js';
import type { RouteHandlerContext } from './call.js';
import { type ErrorDescriber, HttpError } from './reply.js';
import type { OpenApiSchemaName } from './schemas.js';
import { modelStatus, recentRequests, serverStatus } from './status.js';

/** One endpoint of the HTTP API. It either runs inference in a `dialect`, or has a handler. */
export type Route = {
  method: 'GET' | 'POST';
  /** The path, with placeholders in `{ }` and an optional part in `[ ]`. */
  path: string;
  api: ApiGroup;
  /** The permission that the caller's API key needs, if it is not the one that `api` implies. */
  permission?: Permission;
  /** Marks a route of the console, and lists the other APIs whose data it gives, since their restrictions hold too. */
  consoleShows?: readonly ApiGroup[];
  summary: string;
  /** The schema of the request's body. */
  request?: OpenApiSchemaName;
  /** The schema of the response's body. */
  response?: OpenApiSchemaName;
  /** Whether a mounted handler passes this path on to the app, which is likely to have its own route there. */
  passThrough?: true;
  /** The body of an error response, for a protocol that has its own format. */
  errorFormat?: { schema: OpenApiSchemaName; describe: ErrorDescriber };
} & (
  | { dialect: EncodedRequestInfo['dialect'] }
  /** Handles the call. Returns the reply: a value, its JSON, an `EventStream`, or nothing for an empty body. */
  | { answer(call: RouteHandlerContext): unknown }
);

const MODEL = '/v2/models/{model}[/versions/{version}]';

/** Every route but those of the old API, in the order in which they are tried. */
export const ROUTES: Route[] = [
  inference(`${MODEL}/infer`, 'infer', 'Run a model', 'InferRequest', 'InferResponse'),
  inference(`${MODEL}/generate`, 'generate', 'Run a model, with flat JSON', 'GenerateRequest', 'GenerateResponse'),
  inference(`${MODEL}/generate_stream`, 'generate_stream', 'The same, as server-sent events', 'GenerateRequest'),
  inference(
    '/v1/models/{model}[/versions/{version}]:predict',
    'predict',
    'Run a model, with KServe v1',
    'PredictRequest',
    'PredictResponse',
  ),
  openAi('/v1/chat/completions', 'Answer a conversation', ['ChatRequest', 'ChatCompletion'], createChatCompletion),
  openAi('/v1/completions', 'Continue a text', ['CompletionRequest', 'Completion'], createCompletion),
  openAi('/v1/embeddings', 'Embed texts', ['EmbeddingRequest', 'Embeddings'], createEmbeddings),
  rerank('1'),
  rerank('2'),
  get('/v2/health/live', 'health', 'Whether the server is alive', 'Health', ({ service }) => health(service, 'live')),
  get('/v2/health/ready', 'health', 'Whether the server is ready', 'Health', ({ service }) => health(service, 'ready')),
  get('/v2', 'metadata', "The server's name, version and extensions", 'ServerMetadata', ({ service }) =>
    service.serverMetadata(),
  ),
  get('/v2/models/stats', 'statistics', "Every model's counts and times", 'Statistics', ({ service }) =>
    service.statistics(),
  ),
  get(MODEL, 'metadata', "A model's versions and tensors", 'ModelMetadata', (c) =>
    c.service.metadata(c.model, c.version),
  ),
  get(`${MODEL}/ready`, 'health', 'Whether a model is ready', 'Health', async ({ service, model, version }) => {
    const problem = await service.whyNotReady(model, version);
    if (problem) throw invalid(`Model version not ready: ${problem.message}`);
    return { name: model, ready: true };
  }),
  get(`${MODEL}/config`, 'model-config', "A model's completed config", 'ModelConfig', (c) =>
    c.service.config(c.model, c.version),
  ),
  get(`${MODEL}/stats`, 'statistics', "A model's counts and times", 'Statistics', (c) =>
    c.service.statistics(c.model, c.version),
  ),

  readOnly(
    post(
      '/v2/repository/index',
      'model-repository',
      'List the models',
      ['IndexRequest', 'Index'],
      ({ service, body }) => {
        if (typeof (body.ready ?? false) !== 'boolean')
          throw invalid(`'ready' takes true or false, got ${show(body.ready)}`);
        return service.askOwner('index', body.ready === true);
      },
    ),
  ),
  post('/v2/repository/models/{model}/load', 'model-repository', 'Load or reload a model', ['LoadRequest'], (c) => {
    // Otherwise the repository's own config would silently load instead.
    if ('config' in c.body) throw invalid(`'config' belongs inside 'parameters'`);
    const parameters = c.body.parameters ?? {};
    if (hasMembers(parameters)) c.requireRemoteControl('model-repository');
    return c.service.askOwner('load', c.model, parameters);
  }),
  post('/v2/repository/models/{model}/unload', 'model-repository', 'Unload a model', ['UnloadRequest'], (c) =>
    c.service.askOwner('unload', c.model, c.body.parameters ?? {}),
  ),
  post(
    '/v2/repository/models/{model}/traffic',
    'model-repository',
    "Set a model's traffic shares",
    ['Traffic'],
    (c) => {
      if (!('shares' in c.body))
        throw invalid(`'shares' is missing; send a body such as {"shares": {"1": 90, "2": 10}}`);
      return c.service.askOwner('setTraffic', c.model, c.body.shares);
    },
  ),

  forConsole('/v2/status', "The machine, and every model's state and traffic", serverStatus, 'model-repository'),
  forConsole(
    '/v2/models/{model}/status',
    "A model's state and recent history",
    modelStatus,
    'metadata',
    'model-config',
  ),
  forConsole('/v2/requests', 'The recent slow and failed requests', recentRequests, 'trace'),

  ...sharedMemory('system', 'SystemRegion'),
  ...sharedMemory('cuda', 'CudaRegion'),
  ...settings('/v2[/models/{model}]/trace/setting', 'trace', 'TraceSettings', (c) =>
    c.service.askOwner('traceSettings', c.model, c.body),
  ),
  ...settings('/v2/logging', 'logging', 'LogSettings', (c) => c.service.askOwner('logSettings', c.body)),

  readOnly(
    get(
      '/v1/models',
      'model-repository',
      "The models that are ready, for KServe v1 and OpenAI's clients",
      'ModelList',
      async ({ service }) => {
        const models = await service.askOwner('listForCallers');
        return { models, ...listModels(models) };
      },
    ),
  ),
  {
    ...get(
      '/v1/models/{owner}/{model}',
      'health',
      "A model by its name on the hub, for OpenAI's clients",
      'Health',
      describeIfReady,
    ),
    errorFormat: { schema: 'OpenAiError', describe: describeError },
  },
  get('/v1/models/{model}', 'health', 'Whether a model is ready, for KServe v1', 'Health', describeIfReady),
  {
    ...get('/', 'health', 'Whether the server is alive, for KServe v1', 'Health', ({ service }) => ({
      ...health(service, 'live'),
      status: 'alive',
    })),
    passThrough: true,
  },
];

/** Expands a route's `path` into its forms with and without the optional part. */
export function expandPath(path: string): string[] {
  return [...new Set([path.replace(/\[.*\]/, ''), path.replaceAll(/[[\]]/g, '')])];
}

type RouteHandler = (call: RouteHandlerContext) => unknown;

function inference(
  path: string,
  dialect: EncodedRequestInfo['dialect'],
  summary: string,
  request: OpenApiSchemaName,
  response?: OpenApiSchemaName,
): Route {
  return { method: 'POST', path, api: 'inference', summary, request, response, dialect };
}

export function get(
  path: string,
  api: ApiGroup,
  summary: string,
  response: OpenApiSchemaName,
  answer: RouteHandler,
): Route {
  return { method: 'GET', path, api, summary, response, answer };
}

function post(
  path: string,
  api: ApiGroup,
  summary: string,
  [request, response]: OpenApiSchemaName[],
  answer: RouteHandler,
): Route {
  return { method: 'POST', path, api, summary, request, response, answer };
}

function forConsole(path: string, summary: string, answer: RouteHandler, ...consoleShows: ApiGroup[]): Route {
  return { ...get(path, 'statistics', summary, 'Status', answer), consoleShows };
}

function openAi(path: string, summary: string, schemas: OpenApiSchemaName[], answer: RouteHandler): Route {
  return {
    ...post(path, 'inference', `${summary}, for OpenAI's clients`, schemas, answer),
    errorFormat: { schema: 'OpenAiError', describe: describeError },
  };
}

function rerank(version: string): Route {
  const summary = "Rank documents for a query, for Cohere's clients";
  const answer: RouteHandler = (call) => rerankDocuments(call, version);
  return {
    ...post(`/v${version}/rerank`, 'inference', summary, ['RerankRequest', 'Ranking'], answer),
    errorFormat: { schema: 'CohereError', describe: describeCohereError },
  };
}

/** Lets any key with `read` permission call a route whose API group otherwise needs a control key. */
function readOnly(route: Route): Route {
  return { ...route, permission: 'read' };
}

function hasMembers(value: unknown): boolean {
  return isRecord(value) && Object.keys(value).length > 0;
}

function settings(path: string, api: RemoteControlApiName, schema: OpenApiSchemaName, answer: RouteHandler): Route[] {
  return [
    get(path, api, `The ${api} settings`, schema, answer),
    post(path, api, `Change some ${api} settings`, [schema, schema], (c) => {
      if (hasMembers(c.body)) c.requireRemoteControl(api);
      return answer(c);
    }),
  ];
}

function sharedMemory(kind: RegionKind, schema: OpenApiSchemaName): Route[] {
  const root = `/v2/${kind}sharedmemory`;
  const api = 'shared-memory';
  return [
    get(`${root}[/region/{region}]/status`, api, `List ${kind} shared memory`, 'Regions', (c) =>
      c.service.sharedMemory.status(kind, c.region),
    ),
    post(`${root}/region/{region}/register`, api, `Register ${kind} shared memory`, [schema], (c) =>
      c.service.sharedMemory.register(kind, c.region, c.body),
    ),
    post(`${root}[/region/{region}]/unregister`, api, `Unregister ${kind} shared memory`, [], (c) =>
      c.service.sharedMemory.unregister(kind, c.region),
    ),
  ];
}

async function describeIfReady({ service, model }: RouteHandlerContext): Promise<object> {
  const problem = await service.whyNotReady(model);
  if (problem) throw problem;
  return { name: model, ready: true, ...describeModel(model) };
}

function health(service: ProtocolService, question: 'live' | 'ready'): object {
  const { live, problem = '', [question]: isHealthy } = service.health();
  if (isHealthy) return { [question]: true };
  throw new HttpError(live ? 400 : 503, problem, { [question]: false });
}
