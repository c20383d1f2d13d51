/** gRPC through grpc-js, which shares no code with the server. */

import { once } from 'node:events';
import { connect } from 'node:http2';
import { join } from 'node:path';
import { type ChannelCredentials, credentials, loadPackageDefinition, Metadata, status } from '@grpc/grpc-js';
import { loadSync } from '@grpc/proto-loader';
import { onTestFinished } from 'vitest';
import { ROOT } from './process.js';

const packages = loadPackageDefinition(
  loadSync(['grpc_service.proto', 'health.proto', 'trtis.proto'], {
    includeDirs: [join(ROOT, 'proto')],
    keepCase: true,
    longs: Number,
    enums: String,
    defaults: true,
  }),
);

interface Options {
  secure?: ChannelCredentials;
  channel?: Record<string, unknown>;
  headers?: Record<string, string>;
}

export function grpcClient(address: string, { secure, channel, headers = {} }: Options = {}) {
  const options = { 'grpc.enable_http_proxy': 0, 'grpc.max_receive_message_length': -1, ...channel };
  const clients = [
    packages.inference.GRPCInferenceService,
    packages.grpc.health.v1.Health,
    packages.nvidia.inferenceserver.GRPCService,
  ].map((Service) => new Service(address, secure ?? credentials.createInsecure(), options));
  const clientOf = (method: string) => clients.find((client) => method in client);
  onTestFinished(() => void clients.map((client) => client.close()));
  const metadata = new Metadata();
  for (const [key, value] of Object.entries(headers)) metadata.set(key, value);

  /** Makes a unary call. It rejects with `{ code, message }`, where the code is a name. */
  const call = (method: string, request = {}, callOptions = {}) => {
    const { promise, resolve, reject } = deferred();
    const started = clientOf(method)[method](request, metadata, callOptions, (error, reply) =>
      error ? reject(plain(error)) : resolve(reply),
    );
    return Object.assign(promise, { cancel: () => started.cancel() });
  };
  /** Opens a streaming call, whose `ended` resolves to the name of the final status. */
  const stream = (method = 'ModelStreamInfer') => {
    const duplex = clientOf(method)
      [method](metadata)
      .on('error', () => {});
    const replies = [];
    duplex.on('data', (reply) => replies.push(reply));
    const ended = new Promise((resolve) => duplex.on('status', ({ code }) => setImmediate(resolve, status[code])));
    return { duplex, replies, ended };
  };
  return { call, stream, health: clientOf('Watch') };
}

function plain({ code, details }) {
  return { code: status[code], message: details };
}

function deferred() {
  const parts = {};
  return Object.assign(parts, { promise: new Promise((resolve, reject) => Object.assign(parts, { resolve, reject })) });
}

/** A request with one row of FP32 `x`. */
export function rowMessage(model: string, ...values: number[]) {
  return {
    model_name: model,
    inputs: [{ name: 'x', datatype: 'FP32', shape: [1, values.length] }],
    raw_input_contents: [Buffer.from(Float32Array.from(values).buffer)],
  };
}

export function floatsOf({ raw_output_contents: [bytes] }): number[] {
  return [...new Float32Array(new Uint8Array(bytes).buffer)];
}

/** A request as it is on the wire, with the five bytes that frame it. */
export function serialize(method: string, request: object): Buffer {
  const message = packages.inference.GRPCInferenceService.service[method].requestSerialize(request);
  const frame = Buffer.alloc(5);
  frame.writeUInt32BE(message.length, 1);
  return Buffer.concat([frame, message]);
}

/** A call as a bare HTTP/2 stream, whose `outcome` is the name of its status, and its message. */
export function rawCall(address: string, method = 'ModelInfer', headers = {}) {
  const session = connect(`http://${address}`).on('error', () => {});
  onTestFinished(() => session.destroy());
  const path = `/inference.GRPCInferenceService/${method}`;
  const stream = session.request({ ':method': 'POST', ':path': path, 'content-type': 'application/grpc', ...headers });
  const replies: Buffer[] = [];
  stream.on('data', (chunk) => replies.push(chunk)).on('error', () => {});
  const trailers = once(stream, 'trailers').catch(() => [{}]);
  const outcome = once(stream, 'response').then(async ([head]) => {
    const fields = head['grpc-status'] ? head : (await trailers)[0];
    return { code: status[fields['grpc-status']], message: decodeURIComponent(fields['grpc-message'] ?? '') };
  });
  outcome.catch(() => {});
  return { stream, outcome, replies };
}

export const METHOD_PATHS = [
  packages.inference.GRPCInferenceService,
  packages.nvidia.inferenceserver.GRPCService,
].flatMap(({ service }) => Object.values(service).map(({ path }) => path));
