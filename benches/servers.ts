/** What a child process can host. Each has a process of its own, whose CPU time is its cost. */

import { once } from 'node:events';
import { createServer as createHttpServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { createServer, type ServerOptions } from '../ts/index.js';
import type { Ports } from './clients/remote.js';
import { type OnnxModel, openSession } from './onnxruntime.js';
import type { Sender } from './turn.js';
import { cycle, type Request, type Sample, toFloats, type Workload } from './workload.js';

export interface HostedServer {
  ports?: Partial<Ports>;
  usesGpu?: boolean;
  /** Returns a function that calls the server from its own process. */
  sender?(workload: Workload): Sender;
}

async function nereid(
  options: ServerOptions,
  listen: { httpThreadCount?: number; metricsPort?: number } = {},
): Promise<HostedServer> {
  const server = await createServer(options);
  const { httpPort, grpcPort, metricsPort } = await server.listen({
    httpAddress: '127.0.0.1',
    httpPort: 0,
    grpcPort: 0,
    ...listen,
  });
  return {
    ports: { http: httpPort, grpc: grpcPort, metrics: metricsPort },
    usesGpu: server.models.some(({ instances }) => instances.some(({ kind }) => kind === 'gpu')),
    sender:
      ({ models, requests, output }) =>
      async (index, keep) => {
        const { outputs } = await server.infer(cycle(models, index), { inputs: cycle(requests, index) });
        return keep ? () => toFloats(outputs[output] as Sample) : undefined;
      },
  };
}

async function bare(model: OnnxModel): Promise<HostedServer> {
  const { run } = await openSession(model);
  return {
    sender:
      ({ requests }) =>
      async (index, keep) => {
        const { data } = await run(cycle(requests, index));
        return keep ? () => data : undefined;
      },
  };
}

/** The simplest Node server, as a baseline: it parses the body, runs the session and writes the result. */
async function plain(model: OnnxModel): Promise<HostedServer> {
  const { run } = await openSession(model);
  const answer = async (body: string) => {
    const request: Request = {};
    for (const { name, datatype, shape, data } of JSON.parse(body).inputs) {
      const array = datatype === 'INT64' ? BigInt64Array.from(data, BigInt) : Float32Array.from(data);
      request[name] = { datatype, shape, data: array };
    }
    const { shape, data } = await run(request);
    return JSON.stringify({ outputs: [{ name: model.output, datatype: 'FP32', shape, data: Array.from(data) }] });
  };
  const server = createHttpServer((request, response) => {
    const chunks: Buffer[] = [];
    request.on('data', (chunk) => chunks.push(chunk));
    request.on('end', async () => response.end(await answer(Buffer.concat(chunks).toString())));
  });
  server.keepAliveTimeout = 0;
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return { ports: { http: (server.address() as AddressInfo).port } };
}

export const SERVERS = { nereid, bare, plain };
