/** The requests that a model is sent, in turn. */

import { randomInt } from 'node:crypto';
import { invalid } from '../../base/errors.js';
import { suggest } from '../../base/suggest.js';
import type { InferRequest, TensorMetadata } from '../../protocol/types.js';
import { fitRequest } from './fit-request.js';
import { generateRequests, type InputGenerationOptions } from './generate.js';
import type { InputFileRequest } from './input-file.js';
import type { BenchModelInfo, ModelInputInfo } from './model.js';
import { fits, isBatched, rowShape } from './shapes.js';
import type { BenchTarget } from './target.js';

export interface WorkloadOptions extends InputGenerationOptions {
  /** The requests of `--input-data`. With none, requests are generated. */
  streams: InputFileRequest[][];
  sequenceLength: number | undefined;
  /** Set if several models are measured, so that a `--shape` may be meant for another one. */
  isOneOfMany: boolean;
}

/** The requests for one model, ready to send. */
export interface Workload {
  /** The input tensors of the first request. */
  inputs: TensorMetadata[];
  /** The number of rows in the largest request. */
  mostRows: number;
  notes: string[];
  /** The requests, in the order of `--input-data`. */
  requests: InferRequest[];
  /** Sends request number `index`, or for a stateful model that whole sequence. Returns how many rows it had. */
  send(index: number, signal: AbortSignal): Promise<number>;
}

const DEFAULT_SEQUENCE_LENGTH = 20;

export function createWorkload(target: BenchTarget, subject: BenchModelInfo, options: WorkloadOptions): Workload {
  checkFlagsFitModel(target, subject, options);
  const notes: string[] = [];
  const given = options.streams.map((stream) => stream.map((request) => fitRequest(subject, request, options)));
  const chosen = given.length > 0 ? given : generateRequests(subject, options, notes).map((request) => [request]);
  const streams = chosen.map((stream) => stream.map((request) => withVersionAndOutputs(request, subject, target)));
  const isGivenSeveral = given.flat().length > 1;
  const requests = streams.flat();
  const first = requests[0] as InferRequest;
  if (isGivenSeveral) notes.push(`${requests.length} requests are sent in turn; the shapes shown are the first's`);
  const mayHoldRows = Object.values(first.inputs).some(({ shape }) => shape.length > 1 && shape[0] !== 1);
  if (mayHoldRows && !subject.hasBatchAxis)
    notes.push('the model declares no batch axis, so a request counts as one row');
  if (subject.isDecoupled) notes.push("the model is decoupled, and latency runs to a request's last response");
  if (subject.isCached)
    notes.push('the response cache, if the server has one, answers repeated requests, so this may time the cache');

  const rows = requests.map((request) => countRows(subject, request));
  const inputs = Object.entries(first.inputs).map(([name, { datatype, shape }]) => ({ name, datatype, shape }));
  const described = {
    inputs: inputs as TensorMetadata[],
    mostRows: rows.reduce((a, b) => Math.max(a, b)),
    notes,
    requests,
  };
  if (subject.sequenceIds) {
    const length = options.sequenceLength ?? (isGivenSeveral ? undefined : DEFAULT_SEQUENCE_LENGTH);
    notes.push(
      `the model is stateful, so each timed request is a whole sequence${length ? ` of ${length} steps` : ''}, and rows are steps`,
    );
    return { ...described, send: sequenceSender(target, subject, streams, length) };
  }
  const sends = requests.map((request) => target.prepare(subject.name, request, subject.isDecoupled));
  return {
    ...described,
    async send(index, signal) {
      await sends[index % sends.length]?.(signal);
      return rows[index % rows.length] as number;
    },
  };
}

function checkFlagsFitModel(
  target: BenchTarget,
  subject: BenchModelInfo,
  { batchSize = 1, shapes, isOneOfMany }: WorkloadOptions,
): void {
  if (subject.isDecoupled && !target.streams)
    throw invalid(
      'the model is decoupled, and HTTP gives one response to a request; for Nereid pass --url=ws://HOST:PORT, or measure in-process',
    );
  if (batchSize > 1 && !subject.hasBatchAxis) throw invalid('the model has no batch axis; leave out --batch-size');
  const names = subject.inputs.map(({ name }) => name);
  const general = shapes.get('');
  const takes = (input: ModelInputInfo) =>
    [input.shape, rowShape(subject, input)].some((it) => fits(general ?? [], it));
  if (general && !subject.inputs.some(takes) && !isOneOfMany) {
    const declared = subject.inputs.map((input) => `${input.name} [${rowShape(subject, input)}]`);
    throw invalid(`--shape=${general} fits no input of the model; it has ${declared.join(', ')}, where -1 is any size`);
  }
  const unknown = [...shapes.keys()].find((name) => name && !names.includes(name));
  if (unknown && !isOneOfMany)
    throw invalid(`--shape names no input of the model: '${unknown}'; ${suggest(unknown, names)}`);
}

/** Sets a request's model version, and asks for BYTES outputs as bytes, since they need not be text. */
export function withVersionAndOutputs(
  request: InferRequest,
  { version, outputs }: BenchModelInfo,
  { isBinary }: Pick<BenchTarget, 'isBinary'>,
): InferRequest {
  if (request.outputs || !isBinary || !outputs.some(({ datatype }) => datatype === 'BYTES'))
    return { ...request, version };
  const asBytes = outputs.map(({ name, datatype }) => [name, { binary: datatype === 'BYTES' }]);
  return { ...request, version, outputs: Object.fromEntries(asBytes) };
}

export function countRows(subject: BenchModelInfo, { inputs }: InferRequest): number {
  const counted = subject.inputs.find((input) => isBatched(subject, input) && Object.hasOwn(inputs, input.name));
  return (counted && inputs[counted.name]?.shape[0]) ?? 1;
}

/** Sends only whole sequences, since one that is left open holds its slot until it times out. */
function sequenceSender(
  target: BenchTarget,
  subject: BenchModelInfo,
  streams: InferRequest[][],
  length: number | undefined,
): Workload['send'] {
  // The ids start far from those of a server's other clients, and still fit an INT32.
  let lastId = randomInt(2 ** 29, 2 ** 30);
  return async (index, signal) => {
    const stream = streams[index % streams.length] as InferRequest[];
    const id = subject.sequenceIds === 'string' ? String(++lastId) : ++lastId;
    const steps = length ?? stream.length;
    for (let step = 0; step < steps; step++) {
      signal.throwIfAborted();
      const sequence = { id, start: step === 0, end: step === steps - 1 };
      const request = { ...(stream[step % stream.length] as InferRequest), sequence };
      await target.prepare(subject.name, request, subject.isDecoupled)(signal);
    }
    return steps;
  };
}
