/** The benchmark target for a running server: any v2 server over HTTP, or Nereid over a WebSocket. */

import { Pool } from 'undici';
import { onAbort } from '../../base/abort.js';
import { AbortError, invalid, messageOf, NereidError } from '../../base/errors.js';
import { parseBase } from '../../client/client.js';
import { prepare } from '../../client/codec.js';
import { encodeInfer, toError } from '../../client/http.js';
import { createClient } from '../../client/node.js';
import { checkRequest } from '../../protocol/request.js';
import type { InferRequest } from '../../protocol/types.js';
import { type BenchTarget, type PartialModelConfigJson, type PreparedRequestSender, sendThrough } from './target.js';

export interface RemoteTargetOptions {
  headers: Record<string, string>;
  /** How tensors are sent. By default binary, if the server says that it has that extension. */
  format: 'binary' | 'json' | undefined;
  timeoutSeconds: number;
}

export async function openRemote(
  url: string,
  { headers, format, timeoutSeconds }: RemoteTargetOptions,
): Promise<BenchTarget> {
  const base = readUrl(url);
  const inTime = () => ({ signal: AbortSignal.timeout(Math.ceil(timeoutSeconds * 1000)) });
  const explain = (what: string, fix: string) => (error: unknown) => {
    const cause = error instanceof AbortError ? `no answer in ${timeoutSeconds} s` : messageOf(error);
    throw invalid(`cannot ${what}: ${cause}; ${fix}`);
  };

  const probe = createClient(base, { headers, retries: 0 });
  const { extensions } = await probe
    .serverMetadata(inTime())
    // A gateway may route only the models' paths.
    .catch((error) =>
      error instanceof NereidError && error.status === 404 ? { extensions: [] } : Promise.reject(error),
    )
    .catch(
      explain(
        `use ${base}`,
        "check that the server runs and that this is its HTTP port, not gRPC's, and pass any credentials with --header",
      ),
    )
    .finally(() => probe.close());
  const isBinary = format ? format === 'binary' : String(extensions).includes('binary_tensor_data');
  const client = createClient(base, { headers, retries: 0, binary: isBinary });

  const isSocket = base.startsWith('ws');
  const { origin, pathname } = new URL(base.replace(/^ws/, 'http'));
  const pool = new Pool(origin, { headersTimeout: 0, bodyTimeout: 0 });
  const prepareHttp = (model: string, request: InferRequest): PreparedRequestSender => {
    const encoded = encodeInfer(prepare(model, checkRequest(request, {}), isBinary));
    const path = pathname.replace(/\/$/, '') + encoded.path;
    const post = { path, headers: { ...headers, ...encoded.headers }, body: encoded.body };
    return (signal) => postAndDiscard(pool, post, signal);
  };

  return {
    title: `${base}, ${isBinary ? 'binary' : 'JSON'} tensors`,
    streams: isSocket,
    isBinary,
    listModels: () =>
      client
        .index({ ready: true, ...inTime() })
        .then((entries) => [...new Set(entries.map(({ name }) => name))])
        .catch(explain("list the server's models", 'name one, as in `nereid bench MODEL --url=URL`')),
    open: (model, version) =>
      client
        .metadata(model, version, inTime())
        .catch(explain("read the model's metadata", 'check its name, and that the server has loaded it')),
    config: (model, version) =>
      client.config(model, version, inTime()).catch(() => undefined) as Promise<PartialModelConfigJson>,
    statistics: async (model, version) => (await client.statistics(model, version, inTime()).catch(() => [])) ?? [],
    prepare: (model, request, isDecoupled) =>
      isSocket ? sendThrough(client, model, request, isDecoupled) : prepareHttp(model, request),
    infer: (model, request, signal) => client.infer(model, request, { signal }),
    close: async () => void (await Promise.all([pool.destroy(), client.close()])),
  };
}

function readUrl(url: string): string {
  if (url.includes('@')) throw invalid('--url takes no credentials; pass them as --header="Authorization: Basic ..."');
  try {
    return parseBase(url).replace(/\/v2\/models\/.*/, '');
  } catch {
    throw invalid(
      `--url takes an address such as http://localhost:8000 or ws://localhost:8000, got '${url}'; gRPC is not supported`,
    );
  }
}

/** Posts a request and discards the response's body, since decoding it can cost more than the server spent on it. */
function postAndDiscard(pool: Pool, post: ReturnType<typeof encodeInfer>, signal: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    const errorBody: Buffer[] = [];
    let status = 0;
    let drop: ((reason: Error) => void) | undefined;
    const unsubscribe = onAbort(signal, () => {
      reject(new AbortError(signal.reason));
      drop?.(signal.reason);
    });
    pool.dispatch(
      { method: 'POST', ...post },
      {
        onRequestStart(controller) {
          drop = (reason) => controller.abort(reason);
          if (signal.aborted) drop(signal.reason);
        },
        onResponseStart(_, statusCode) {
          status = statusCode;
        },
        onResponseData(_, chunk) {
          if (status !== 200) errorBody.push(Buffer.from(chunk));
        },
        onResponseEnd() {
          unsubscribe();
          if (status === 200) resolve();
          else reject(toError({ status, body: Buffer.concat(errorBody) }));
        },
        onResponseError(_, error) {
          unsubscribe();
          reject(new NereidError('UNAVAILABLE', `no answer: ${error.message || (error as { code?: string }).code}`));
        },
      },
    );
  });
}
