import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { createServer, type Diagnostic, type ListenOptions, type ServerOptions } from 'nereid-server';
import { onTestFinished } from 'vitest';

export type Files = Record<string, string | Uint8Array>;

/** A folder that lasts for the test. A path that ends in `/` is an empty folder. */
export function folder(files: Files = {}): string {
  const root = mkdtempSync(join(tmpdir(), 'nereid-test-'));
  onTestFinished(() => rmSync(root, { recursive: true, force: true }));
  return write(root, files);
}

export function write(root: string, files: Files): string {
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(path.endsWith('/') ? join(root, path) : dirname(join(root, path)), { recursive: true });
    if (!path.endsWith('/')) writeFileSync(join(root, path), content);
  }
  return root;
}

export function parameter(key: string, value: string | number): string {
  return `parameters { key: "${key}" value { string_value: "${value}" } }\n`;
}

/** A model on the identity backend, from `x` to `y`. */
export function echo(name: string, { type = 'FP32', dims = '-1', delayMs = 0, config = '' } = {}): Files {
  const tensor = (tensorName: string) =>
    `{ name: "${tensorName}" data_type: TYPE_${type.replace('BYTES', 'STRING')} dims: [${dims}] }`;
  return {
    [`${name}/1/`]: '',
    [`${name}/config.pbtxt`]: `backend: "identity" input ${tensor('x')} output ${tensor('y')} ${parameter('execute_delay_ms', delayMs)} ${config}`,
  };
}

export function model(name: string, file: Uint8Array, config?: string): Files {
  return { [`${name}/1/model.onnx`]: file, ...(config !== undefined && { [`${name}/config.pbtxt`]: config }) };
}

/** Holds a batch until it has exactly `size` rows, so that a test decides what runs together. */
export function batchesOf(size: number, more = ''): string {
  return `max_batch_size: ${size} dynamic_batching { max_queue_delay_microseconds: 50000000 ${more} }\n`;
}

export function client(url: string) {
  const get = async (path: string) => (await fetch(url + path)).json();
  const post = (name: string, body: unknown, init: RequestInit = {}) => {
    const isEncoded = typeof body === 'string' || body instanceof Uint8Array;
    return fetch(`${url}/v2/models/${name}/infer`, {
      method: 'POST',
      body: isEncoded ? body : JSON.stringify(body),
      ...init,
    });
  };
  /** A POST to any route, with its status and its JSON. */
  const call = async (path: string, body?: unknown, headers = {}) => {
    const text = typeof body === 'string' ? body : JSON.stringify(body);
    const response = await fetch(url + path, { method: 'POST', body: text, headers });
    return { status: response.status, body: JSON.parse((await response.text()) || 'null') };
  };
  const stats = async (name: string) => (await get(`/v2/models/${name}/stats`)).model_stats[0];
  /** How many batches of each size have run. */
  const batches = async (name: string) =>
    Object.fromEntries((await stats(name)).batch_stats.map((batch) => [batch.batch_size, batch.compute_infer.count]));
  return { url, get, post, call, stats, batches };
}

/** A server on loopback ports, for the length of the test. */
export async function serve(files: Files | string, options: ServerOptions = {}, listen: ListenOptions = {}) {
  const root = typeof files === 'string' ? files : folder(files);
  const server = await createServer({ modelRepository: root, ...options });
  onTestFinished(() => server.close({ timeoutMs: 0 }));
  const ports = await server.listen({ httpAddress: '127.0.0.1', httpPort: 0, grpcPort: 0, metricsPort: 0, ...listen });
  const [http, grpc, metrics] = [ports.httpPort, ports.grpcPort, ports.metricsPort].map((port) => `127.0.0.1:${port}`);
  return { server, root, ...client(`http://${http}`), grpc, metricsUrl: `http://${metrics}/metrics` };
}

/** What loading says of a repository's models, with paths relative to it. */
export async function diagnose(files: Files, options: ServerOptions = {}): Promise<Diagnostic[]> {
  const root = folder(files);
  const server = await createServer({ modelRepository: root, exitOnError: false, ...options });
  await server.close();
  return JSON.parse(JSON.stringify(server.models.flatMap(({ diagnostics }) => diagnostics)).replaceAll(`${root}/`, ''));
}

/** A request with one row of FP32 `x`. */
export function row(...values: number[]) {
  return { inputs: { x: { data: Float32Array.from(values), shape: [1, values.length] } } };
}

/** A request with one row of FP32 `x`, as JSON of the v2 protocol. */
export function rowJson(...data: number[]) {
  return { inputs: [{ name: 'x', datatype: 'FP32', shape: [1, data.length], data }] };
}

/** A logger that keeps every line. */
export function memoryLog() {
  const lines: string[] = [];
  const keep = (line: string) => void lines.push(line);
  return { logger: { debug: keep, info: keep, warn: keep, error: keep }, log: () => lines.join('\n') };
}

type Step = [model: string, inputs: Record<string, string>, outputs: Record<string, string>, version?: number];

/** An ensemble. Its tensors are FP32 `[-1]`, unless a name is followed by a type and dims, as in `x INT32 2`. */
export function ensemble(name: string, inputs: string[], outputs: string[], steps: Step[], more = ''): Files {
  const tensor = (side: string) => (text: string) => {
    const [tensorName, type = 'FP32', dims = '-1'] = text.split(' ');
    return `${side} { name: "${tensorName}" data_type: TYPE_${type} dims: [${dims}] }`;
  };
  const map = (side: string, pairs: Record<string, string>) =>
    Object.entries(pairs).map(([key, value]) => `${side}_map { key: "${key}" value: "${value}" }`);
  const step = ([model, from, to, version = -1]: Step) =>
    `step { model_name: "${model}" model_version: ${version} ${[...map('input', from), ...map('output', to)].join(' ')} }`;
  const lines = [
    ...inputs.map(tensor('input')),
    ...outputs.map(tensor('output')),
    'ensemble_scheduling {',
    ...steps.map(step),
  ];
  return { [`${name}/config.pbtxt`]: `platform: "ensemble" ${more}\n${lines.join('\n')}\n}` };
}

/** Triton's test backend, which answers once for each element of IN. */
export const REPEAT: Files = {
  'repeat/1/': '',
  'repeat/config.pbtxt': `backend: "repeat" model_transaction_policy { decoupled: true }
    input [{ name: "IN" data_type: TYPE_INT32 dims: -1 }, { name: "DELAY" data_type: TYPE_UINT32 dims: -1 },
           { name: "WAIT" data_type: TYPE_UINT32 dims: 1 }]
    output [{ name: "OUT" data_type: TYPE_INT32 dims: 1 }, { name: "IDX" data_type: TYPE_UINT32 dims: 1 }]`,
};

export function repeating(values: number[], delays = values.map(() => 0)) {
  const shape = [values.length];
  return {
    inputs: {
      IN: { data: Int32Array.from(values), shape },
      DELAY: { data: Uint32Array.from(delays), shape },
      WAIT: { data: Uint32Array.of(0), shape: [1] },
    },
  };
}

/** Each response's first element of each output, and last the error if there is one. */
export async function collect(responses): Promise<unknown[]> {
  const all = [];
  try {
    for await (const { outputs } of responses)
      all.push(Object.fromEntries(Object.entries(outputs).map(([name, { data }]) => [name, data[0]])));
  } catch ({ code, message }) {
    all.push({ code, message });
  }
  return all;
}

/** Resolves with a value once it has stayed the same for a while. */
export async function settled(read: () => Promise<number> | number): Promise<number> {
  for (let last = -1; ; await new Promise((resolve) => setTimeout(resolve, 300))) {
    const now = await read();
    if (now === last) return now;
    last = now;
  }
}
