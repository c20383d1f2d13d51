/** The ways of running a model that are compared. Each lives in a process of its own, whose CPU time is its cost. */

import { once } from 'node:events';
import { createServer as createHttpServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import type { Tensor } from 'onnxruntime-node';
import { createServer } from '../ts/index.js';
import { drive, type Load } from './load.js';
import { bytesOf, fromBytes, type Request, type Sample, toNumbers, type Workload } from './workload.js';

export interface Running {
  port?: number;
  /** For what is called in its own process, and not over HTTP. */
  inProcess?: { answer(request: Request): Promise<number[]>; load(seconds: number): Promise<Load> };
}

async function nereid(workload: Workload, graphs: boolean): Promise<Running> {
  const { repository, model, output, batchSize, callers, requests } = workload;
  const backendConfig = {
    onnxruntime: { 'default-max-batch-size': String(batchSize) },
    '*': { 'nereid.cuda_graphs': String(graphs) },
  };
  const server = await createServer({ modelRepository: repository, models: [model], backendConfig });
  const { httpPort } = await server.listen({ httpAddress: '127.0.0.1', httpPort: 0 });
  const infer = (inputs: Request) => server.infer(model, { inputs });
  const caller = (index: number) => infer(requests[index] as Request).then(() => 1);
  return {
    port: httpPort,
    inProcess: {
      answer: async (request) => toNumbers((await infer(request)).outputs[output] as Sample),
      load: (seconds) => drive(Array(callers).fill(caller), requests.length, seconds),
    },
  };
}

async function openSession({ repository, model, output }: Workload): Promise<(request: Request) => Promise<Tensor>> {
  process.env.ORT_DISABLE_TELEMETRY = '1';
  const ort = await import('onnxruntime-node');
  const session = await ort.InferenceSession.create(join(repository, model, '1/model.onnx'));
  const toTensor = ({ data, shape }: Sample) => new ort.Tensor(data as Float32Array, shape);
  return async (request) => {
    const feeds = Object.fromEntries(Object.entries(request).map(([name, sample]) => [name, toTensor(sample)]));
    return (await session.run(feeds))[output] as Tensor;
  };
}

/** The runtime in a loop, on batches that are ready-made and need no padding. */
async function bare(workload: Workload, rows: number): Promise<Running> {
  const run = await openSession(workload);
  const repeat = (sample: Sample): Sample => ({
    datatype: sample.datatype,
    shape: [rows, ...sample.shape.slice(1)],
    data: fromBytes(sample.datatype, Buffer.concat(Array(rows).fill(bytesOf(sample)))),
  });
  const batches = workload.requests.map((request) =>
    Object.fromEntries(Object.entries(request).map(([name, sample]) => [name, repeat(sample)])),
  );
  const caller = (index: number) => run(batches[index] as Request).then(() => rows);
  return {
    inProcess: {
      answer: async (request) => Array.from((await run(request)).data as Float32Array),
      load: (seconds) => drive([caller], batches.length, seconds),
    },
  };
}

/** What a Node team writes first: parse the body, run the session, print the result. */
async function plain(workload: Workload): Promise<Running> {
  const run = await openSession(workload);
  const answer = async (body: string) => {
    const request: Request = {};
    for (const { name, datatype, shape, data } of JSON.parse(body).inputs) {
      const array = datatype === 'INT64' ? BigInt64Array.from(data, BigInt) : Float32Array.from(data);
      request[name] = { datatype, shape, data: array };
    }
    const { dims, data } = await run(request);
    const output = { name: workload.output, datatype: 'FP32', shape: dims, data: Array.from(data as Float32Array) };
    return JSON.stringify({ outputs: [output] });
  };
  const server = createHttpServer((request, response) => {
    const chunks: Buffer[] = [];
    request.on('data', (chunk) => chunks.push(chunk));
    request.on('end', async () => response.end(await answer(Buffer.concat(chunks).toString())));
  });
  server.keepAliveTimeout = 0;
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return { port: (server.address() as AddressInfo).port };
}

export const SERVERS = {
  nereid: (workload: Workload) => nereid(workload, true),
  nereidWithoutGraphs: (workload: Workload) => nereid(workload, false),
  plain,
  bareSingle: (workload: Workload) => bare(workload, 1),
  bareBatched: (workload: Workload) => bare(workload, workload.batchSize),
};
