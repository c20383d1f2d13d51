/** The limits on callers. Each is an option of `createServer`, and under the same name a flag. */

import { totalmem } from 'node:os';
import { integer, type Rule } from '../base/rules.js';

export interface Limits {
  /** The largest HTTP body or WebSocket message, before and after decompression. 64 MiB by default. */
  httpMaxInputSize: number;
  /** The most bytes that may wait for one model, with the bodies that are being read. 512 MiB by default. */
  maxQueueByteSize: number;
  /** The same for all models together. By default a quarter of the memory that the process may use. */
  maxTotalQueueByteSize: number;
  /** The most bytes of responses that may wait to be read. By default an eighth of that memory. */
  maxTotalResponseByteSize: number;
  /** The most host memory that models' runs may take together, besides weights. By default a quarter. */
  maxTotalRunByteSize: number;
  /** Of JSON and of configs. 100 by default. */
  maxNestingDepth: number;
  /** In one input. 2³¹ by default. */
  maxTensorElements: number;
  /** Of an id, a parameter or a BYTES element. 256 MiB by default. */
  maxStringByteSize: number;
  /** A request's inputs, outputs and parameters, or the values in any other call's JSON. 65,536 by default. */
  maxRequestFields: number;
  /** For each model, with those that wait for a slot. 65,536 by default. */
  maxSequences: number;
  /** On each port. 16,384 by default. */
  maxConnections: number;
  /** Under way on one WebSocket or gRPC connection. 4,096 by default. */
  maxRequestsPerSocket: number;
  /** A request's line and headers. 16 KiB by default. */
  httpMaxHeaderSize: number;
  /** For a TLS handshake, a new connection's first request, and any request's headers. 60 by default. */
  headerTimeoutSecs: number;
  /** For a body or message to arrive, and for an HTTP answer to be read. 300 by default. */
  bodyTimeoutSecs: number;
}

interface Limit {
  standard: number;
  unit: 'BYTES' | 'N' | 'SECONDS';
  min: number;
  max?: number;
  help: string;
}

const MIB = 2 ** 20;

/** Within a container's limit. */
export function usableMemory(): number {
  return Math.min(totalmem(), process.constrainedMemory() || Number.POSITIVE_INFINITY);
}

export const LIMITS: Record<keyof Limits, Limit> = {
  httpMaxInputSize: { standard: 64 * MIB, unit: 'BYTES', min: 1, help: 'The largest request, in any encoding.' },
  maxQueueByteSize: { standard: 512 * MIB, unit: 'BYTES', min: 0, help: 'The most that may wait for one model.' },
  maxTotalQueueByteSize: {
    standard: Math.floor(usableMemory() / 4),
    unit: 'BYTES',
    min: 1,
    help: 'The most that may wait for all models; by default a quarter of the memory.',
  },
  maxTotalResponseByteSize: {
    standard: Math.floor(usableMemory() / 8),
    unit: 'BYTES',
    min: 1,
    help: 'The most that may wait to be read; by default an eighth of the memory.',
  },
  maxTotalRunByteSize: {
    standard: Math.floor(usableMemory() / 4),
    unit: 'BYTES',
    min: 1,
    help: "The most that ONNX Runtime's runs may take together; by default a quarter of the memory.",
  },
  // The parsers recurse, and a thread's stack holds this many levels with room to spare.
  maxNestingDepth: { standard: 100, unit: 'N', min: 1, max: 500, help: 'Of JSON and of configs.' },
  maxTensorElements: { standard: 2 ** 31, unit: 'N', min: 1, help: 'In one input.' },
  maxStringByteSize: { standard: 256 * MIB, unit: 'BYTES', min: 1, help: 'Of an id, a parameter or a BYTES element.' },
  maxRequestFields: { standard: 65_536, unit: 'N', min: 1, help: "A request's inputs, outputs and parameters." },
  maxSequences: { standard: 65_536, unit: 'N', min: 1, help: 'For each model, with those that wait for a slot.' },
  maxConnections: { standard: 16_384, unit: 'N', min: 1, max: 2 ** 24, help: 'On each port.' },
  maxRequestsPerSocket: {
    standard: 4096,
    unit: 'N',
    min: 1,
    max: 2 ** 24,
    help: 'Under way on one WebSocket or gRPC connection.',
  },
  httpMaxHeaderSize: { standard: 16 << 10, unit: 'BYTES', min: 1, max: MIB, help: "A request's line and headers." },
  headerTimeoutSecs: {
    standard: 60,
    unit: 'SECONDS',
    min: 1,
    max: 1e6,
    help: "For a new connection's first request, and any request's headers.",
  },
  bodyTimeoutSecs: {
    standard: 300,
    unit: 'SECONDS',
    min: 1,
    max: 1e6,
    help: 'For a body or message to arrive, and an answer to be read.',
  },
};

export const LIMIT_NAMES = Object.keys(LIMITS) as (keyof Limits)[];

function mapLimits<T>(convert: (limit: Limit) => T): Record<keyof Limits, T> {
  return Object.fromEntries(LIMIT_NAMES.map((name) => [name, convert(LIMITS[name])])) as Record<keyof Limits, T>;
}

export const LIMIT_DEFAULTS: Limits = mapLimits(({ standard }) => standard);

export const LIMIT_RULES: Record<keyof Limits, Rule> = mapLimits(({ min, max }) => integer(min, max));
