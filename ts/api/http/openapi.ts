import { MANIFEST } from '../../base/package.js';
import { SOCKET_PATH } from '../ws/api.js';
import { expandPath, type Route } from './routes.js';
import { type OpenApiSchemaName, SCHEMAS } from './schemas.js';

const JSON_LENGTH = {
  description: 'With binary tensors, the length of the JSON that they follow.',
  schema: { type: 'integer', minimum: 0 },
};

const UPLOADS = {
  'image/*': {},
  'multipart/form-data': { schema: { type: 'object', description: 'A file or a text for each input or parameter.' } },
};

export function describeApi(routes: readonly Route[]): object {
  const paths: Record<string, object> = {};
  for (const route of routes) {
    for (const path of expandPath(route.path))
      paths[path] = { ...paths[path], [route.method.toLowerCase()]: describeOperation(route, path) };
  }
  const description = `The KServe v2 protocol with Triton's extensions. ${SOCKET_PATH} takes InferRequests over a WebSocket.`;
  return {
    openapi: '3.1.0',
    info: { title: 'Nereid', version: MANIFEST.version, description },
    paths,
    components: { schemas: SCHEMAS },
  };
}

function json(name: OpenApiSchemaName): object {
  return { 'application/json': { schema: { $ref: `#/components/schemas/${name}` } } };
}

function describeOperation(route: Route, path: string): object {
  const { method, api, summary, request, response } = route;
  const dialect = 'dialect' in route ? route.dialect : undefined;
  const binary = dialect === 'infer' && { 'application/octet-stream': {} };
  const events = dialect === 'generate_stream' && { 'text/event-stream': { schema: { type: 'string' } } };
  const uploads = dialect?.startsWith('generate') ? UPLOADS : undefined;
  const parameters: object[] = [...path.matchAll(/\{(\w+)\}/g)].map(([, name]) => ({
    name,
    in: 'path',
    required: true,
    schema: { type: 'string', ...(name === 'version' && { pattern: '^\\d+$' }) },
  }));
  if (binary) parameters.push({ name: 'Inference-Header-Content-Length', in: 'header', ...JSON_LENGTH });
  return {
    operationId: `${method.toLowerCase()}${path.replaceAll(/\W+/g, '_').replace(/_$/, '') || '_root'}`,
    tags: [api],
    summary,
    parameters,
    requestBody: request && { required: dialect !== undefined, content: { ...json(request), ...binary, ...uploads } },
    responses: {
      200: {
        description: 'Success.',
        ...(binary && { headers: { 'Inference-Header-Content-Length': JSON_LENGTH } }),
        ...((response || events) && { content: { ...(response && json(response)), ...binary, ...events } }),
      },
      default: {
        description: 'What went wrong, and how to fix it.',
        content: json(route.errorFormat?.schema ?? 'Error'),
      },
    },
  };
}
