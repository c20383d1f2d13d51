/** A stand-in for Hugging Face's hub, on loopback. */

import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type IncomingMessage, type RequestListener, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { expect, onTestFinished } from 'vitest';
import { launch, NEREID } from './process.js';
import { type Files, folder, serve } from './repository.js';
import { tokenizerJson } from './text.js';

export const COMMIT = 'c0ffee'.padEnd(40, '0');

/** The entries in a page of a listing. It is small so that every listing has several pages. */
const PAGE_SIZE = 2;

/** Without the flag, V8 spends a quarter of a pull's CPU time optimizing the WebAssembly of undici's HTTP parser. */
const BRIEF_NEREID = NEREID.toSpliced(1, 0, '--liftoff-only');

export interface HubModel {
  files: Files;
  /** More members of the model's description, such as `pipeline_tag`. */
  info?: object;
  branch?: string;
}

interface Options {
  token?: string;
  /** Sees each request for a model's description or listing first, and gives true if it has answered. */
  interceptApi?(response: ServerResponse): unknown;
  /** Sees each request for a file first, and gives true if it has answered. */
  intercept?(path: string, content: Buffer, request: IncomingMessage, response: ServerResponse): unknown;
}

export async function listen(handler: RequestListener): Promise<string> {
  const server = createServer(handler).listen(0, '127.0.0.1');
  onTestFinished(() => void server.close().closeAllConnections());
  await once(server, 'listening');
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

function describeFile([path, content]: [string, Files[string]]) {
  const size = Buffer.byteLength(content);
  const git = () => ({ oid: createHash('sha1').update(`blob ${size}\0`).update(content).digest('hex') });
  const lfs = () => ({ oid: '0'.repeat(40), lfs: { oid: createHash('sha256').update(content).digest('hex'), size } });
  return { type: 'file', path, size, ...(path.includes('.onnx') ? lfs() : git()) };
}

export async function mockHub(models: Record<string, HubModel>, { token, intercept, interceptApi }: Options = {}) {
  const endpoint = await listen((request, response) => {
    const url = new URL(request.url ?? '', endpoint);
    const route = /^(?:\/api\/models)?\/([^/]+\/[^/]+)\/(revision|tree|resolve)\/([^/]+)\/?(.*)$/;
    const [, id, kind, revision, path] = (route.exec(url.pathname) ?? []).map(decodeURIComponent);
    const { files, info, branch = 'main' } = models[id] ?? {};
    if (!files || (token && request.headers.authorization !== `Bearer ${token}`)) return response.writeHead(401).end();
    if (revision !== (kind === 'revision' ? branch : COMMIT))
      return response.writeHead(404, { 'X-Error-Code': 'RevisionNotFound' }).end();
    if (kind !== 'resolve' && interceptApi?.(response)) return;
    if (kind === 'revision') return response.end(JSON.stringify({ sha: COMMIT, ...info }));
    if (kind === 'tree') {
      const entries = Object.entries(files);
      const start = Number(url.searchParams.get('cursor'));
      url.searchParams.set('cursor', String(start + PAGE_SIZE));
      if (start + PAGE_SIZE < entries.length) response.setHeader('Link', `<${url}>; rel="next"`);
      return response.end(JSON.stringify(entries.slice(start, start + PAGE_SIZE).map(describeFile)));
    }
    const file = files[path];
    const content = Buffer.isBuffer(file) ? file : Buffer.from(file);
    if (intercept?.(path, content, request, response)) return;
    const start = Number(/^bytes=(\d+)-$/.exec(request.headers.range ?? '')?.[1] ?? 0);
    return response.writeHead(start ? 206 : 200).end(content.subarray(start));
  });
  const pull = (repository: string, args: string[], env: Record<string, string> = {}, cwd?: string) =>
    launch([...BRIEF_NEREID, 'pull', `--model-repository=${repository}`, ...args], {
      cwd,
      env: {
        HF_ENDPOINT: endpoint,
        HF_HUB_OFFLINE: '',
        HF_TOKEN: '',
        HF_TOKEN_PATH: '/dev/null',
        no_proxy: '127.0.0.1',
        ...env,
      },
    });
  return { endpoint, pull };
}

/** Pulls the first of `models` into a new repository, and serves that. */
export async function pulled(models: Record<string, HubModel>, ...args: string[]) {
  const { pull } = await mockHub(models);
  const repository = folder();
  const { code, output } = await pull(repository, [Object.keys(models)[0], ...args]).ended;
  expect(code, output).toBe(0);
  const served = await serve(repository);
  const generate = async (name: string, body: object) => (await served.call(`/v2/models/${name}/generate`, body)).body;
  return { ...served, output, generate };
}

/** The files of a text model on the hub. `config` goes in its config.json. */
export function textModel(model: Uint8Array, config: object, more: Files = {}): Files {
  return {
    'onnx/model.onnx': model,
    'tokenizer.json': tokenizerJson(),
    'config.json': JSON.stringify({ pad_token_id: 3, ...config }),
    ...more,
  };
}

/** The modules.json of sentence-transformers. */
export function modules(...kinds: string[]): string {
  return JSON.stringify(
    kinds.map((kind, index) => ({ type: `sentence_transformers.models.${kind}`, path: `${index}_${kind}` })),
  );
}
