/** The limits on callers. Each is an option of `createServer`, and under the same name a flag. */

import { totalmem } from 'node:os';
import { integerOption } from './syntax.js';
import { defaultsOf, type OptionTable } from './table.js';

/** The limits on what callers may send, and on the memory that their requests may take. */
export interface Limits {
  /** The largest HTTP body or WebSocket message, before and after decompression. 64 MiB by default. */
  httpMaxInputSize: number;
  /** The most bytes of requests that may be queued for one model, counting bodies being read. 512 MiB by default. */
  maxQueueByteSize: number;
  /** The most bytes that may be queued for all models together. By default a quarter of the process's usable memory. */
  maxTotalQueueByteSize: number;
  /** The most bytes of responses that may wait to be read. By default an eighth of the process's usable memory. */
  maxTotalResponseByteSize: number;
  /** The most host memory that running models may take together, besides weights. By default a quarter of usable memory. */
  maxTotalRunByteSize: number;
  /** How deeply JSON and model configs may nest. 100 by default. */
  maxNestingDepth: number;
  /** The most elements in one input tensor. 2³¹ by default. */
  maxTensorElements: number;
  /** The most bytes in an id, a parameter or a BYTES element. 256 MiB by default. */
  maxStringByteSize: number;
  /** The most inputs, outputs and parameters in a request, or values in any other call's JSON. 65,536 by default. */
  maxRequestFields: number;
  /** The most open sequences for each stateful model, counting those that wait for a slot. 65,536 by default. */
  maxSequences: number;
  /** The most open connections on each port. 16,384 by default. */
  maxConnections: number;
  /** The most requests in flight on one WebSocket or gRPC connection. 4,096 by default. */
  maxRequestsPerSocket: number;
  /** The most bytes in an HTTP request's first line and headers. 16 KiB by default. */
  httpMaxHeaderSize: number;
  /** The seconds allowed for a TLS handshake, a new connection's first request, and any request's headers. 60 by default. */
  headerTimeoutSecs: number;
  /** The seconds allowed for a body or message to arrive, and for an HTTP response to be read. 300 by default. */
  bodyTimeoutSecs: number;
}

const MIB = 2 ** 20;

/** The bytes of memory that this process may use: the machine's, or its container's limit if that is lower. */
export function usableMemory(): number {
  return Math.min(totalmem(), process.constrainedMemory() || Number.POSITIVE_INFINITY);
}

export const LIMIT_OPTIONS = {
  httpMaxInputSize: {
    ...integerOption('BYTES', 1),
    default: 64 * MIB,
    section: 'Limits',
    fromTriton: true,
    help: 'The largest request, in any encoding.',
  },
  maxQueueByteSize: {
    ...integerOption('BYTES', 0),
    default: 512 * MIB,
    section: 'Limits',
    help: 'The most that may wait for one model.',
  },
  maxTotalQueueByteSize: {
    ...integerOption('BYTES', 1),
    default: Math.floor(usableMemory() / 4),
    section: 'Limits',
    help: 'The most that may wait for all models; by default a quarter of the memory.',
  },
  maxTotalResponseByteSize: {
    ...integerOption('BYTES', 1),
    default: Math.floor(usableMemory() / 8),
    section: 'Limits',
    help: 'The most that may wait to be read; by default an eighth of the memory.',
  },
  maxTotalRunByteSize: {
    ...integerOption('BYTES', 1),
    default: Math.floor(usableMemory() / 4),
    section: 'Limits',
    help: 'The most working memory that all runs may take together; by default a quarter of the memory.',
  },
  // The parsers recurse, and a thread's stack holds 500 levels with room to spare.
  maxNestingDepth: {
    ...integerOption('N', 1, 500),
    default: 100,
    section: 'Limits',
    help: 'How deeply JSON and configs may nest.',
  },
  maxTensorElements: {
    ...integerOption('N', 1),
    default: 2 ** 31,
    section: 'Limits',
    help: 'The most elements in one input.',
  },
  maxStringByteSize: {
    ...integerOption('BYTES', 1),
    default: 256 * MIB,
    section: 'Limits',
    help: 'The longest id, parameter or BYTES element.',
  },
  maxRequestFields: {
    ...integerOption('N', 1),
    default: 65_536,
    section: 'Limits',
    help: 'The most inputs, outputs and parameters in a request.',
  },
  maxSequences: {
    ...integerOption('N', 1),
    default: 65_536,
    section: 'Limits',
    help: 'Open sequences for each model, with those that wait for a slot.',
  },
  maxConnections: {
    ...integerOption('N', 1, 2 ** 24),
    default: 16_384,
    section: 'Limits',
    help: 'Open connections on each port.',
  },
  maxRequestsPerSocket: {
    ...integerOption('N', 1, 2 ** 24),
    default: 4096,
    section: 'Limits',
    help: 'Requests in flight on one WebSocket or gRPC connection.',
  },
  httpMaxHeaderSize: {
    ...integerOption('BYTES', 1, MIB),
    default: 16 << 10,
    section: 'Limits',
    help: "A request's line and headers.",
  },
  headerTimeoutSecs: {
    ...integerOption('SECONDS', 1, 1e6),
    default: 60,
    section: 'Limits',
    help: "For a new connection's first request, and any request's headers.",
  },
  bodyTimeoutSecs: {
    ...integerOption('SECONDS', 1, 1e6),
    default: 300,
    section: 'Limits',
    help: 'For a body or message to arrive, and an answer to be read.',
  },
} satisfies OptionTable<Limits>;

export const LIMIT_NAMES = Object.keys(LIMIT_OPTIONS) as (keyof Limits)[];

export const LIMIT_DEFAULTS = defaultsOf<Limits>(LIMIT_OPTIONS);
