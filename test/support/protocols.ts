/** One inference on each protocol, with the same arguments and the same result. */

import { grpcClient } from './grpc.js';
import { openSocket } from './socket.js';

const ARRAYS = { FP32: Float32Array, INT32: Int32Array, INT64: BigInt64Array };

export const PROTOCOLS = ['HTTP', 'gRPC', 'a gRPC stream', 'a WebSocket'] as const;

/** Inputs that each hold one value, with the shape [1]. */
export function scalars(datatype: keyof typeof ARRAYS, values: Record<string, number>) {
  return Object.entries(values).map(([name, value]) => ({ name, datatype, shape: [1], data: [value] }));
}

type Inputs = { name: string; datatype: keyof typeof ARRAYS | 'BYTES'; shape: number[]; data: (number | string)[] }[];

/** A request's inputs, or those and its parameters. */
type Request = Inputs | { inputs: Inputs; parameters: Record<string, number | boolean> };

/** Gives the first value of the first output, or the error's message. The caller leaves when `signal` aborts. */
export async function inferOver(
  protocol: (typeof PROTOCOLS)[number],
  { url, grpc }: { url: string; grpc: string },
  model: string,
  request: Request,
  signal?: AbortSignal,
): Promise<number | string> {
  const { inputs, parameters } = Array.isArray(request) ? { inputs: request, parameters: {} } : request;
  const orLeave = (reply: Promise<number | string>, leave: () => void) => {
    signal?.addEventListener('abort', leave);
    return Promise.race([
      reply,
      new Promise<string>((resolve) => signal?.addEventListener('abort', () => resolve('left'))),
    ]);
  };
  if (protocol === 'HTTP') {
    const body = JSON.stringify({ inputs, parameters });
    return fromJson(await (await fetch(`${url}/v2/models/${model}/infer`, { method: 'POST', body, signal })).json());
  }
  if (protocol === 'a WebSocket') {
    const { ask, socket } = await openSocket(url);
    return orLeave(ask({ id: 'a', model_name: model, inputs, parameters }).then(fromJson), () => socket.terminate());
  }
  const client = grpcClient(grpc);
  const typed = Object.entries(parameters).map(([key, value]) => [
    key,
    typeof value === 'number' ? { int64_param: value } : { bool_param: value },
  ]);
  const message = {
    model_name: model,
    inputs,
    parameters: Object.fromEntries(typed),
    raw_input_contents: inputs.map(toBytes),
  };
  if (protocol === 'gRPC') {
    const call = client.call('ModelInfer', message);
    return orLeave(
      call.then(fromMessage, (error) => error.message),
      call.cancel,
    );
  }
  const { duplex, replies, ended } = client.stream();
  duplex.end(message);
  const reply = ended.then(
    (code) => replies[0]?.error_message || (code === 'OK' ? fromMessage(replies[0].infer_response) : code),
  );
  return orLeave(reply, () => duplex.cancel());
}

function toBytes({ datatype, data }: Inputs[number]): Buffer {
  if (datatype === 'BYTES')
    return Buffer.concat(
      data.flatMap((text: string) => [Buffer.from(Uint32Array.of(Buffer.byteLength(text)).buffer), Buffer.from(text)]),
    );
  return Buffer.from(ARRAYS[datatype].from(datatype === 'INT64' ? data.map(BigInt) : data).buffer);
}

function fromJson({ error, outputs }): number | string {
  return error ?? outputs[0].data[0];
}

function fromMessage({ outputs: [{ datatype }], raw_output_contents: [bytes] }): number | string {
  if (datatype === 'BYTES') return bytes.toString('utf8', 4, 4 + bytes.readUInt32LE());
  return Number(new ARRAYS[datatype](new Uint8Array(bytes).buffer)[0]);
}

/** The results of the same inference on every protocol, one after another. */
export async function inferEverywhere(served, model: string, inputs: Inputs): Promise<(number | string)[]> {
  const results = [];
  for (const protocol of PROTOCOLS) results.push(await inferOver(protocol, served, model, inputs));
  return results;
}

export const everywhere = (value: unknown) => PROTOCOLS.map(() => value);
