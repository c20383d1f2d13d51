export type { Diagnostic } from './diagnostic.js';
export { AbortError, type ErrorCode, LoadError, NereidError } from './errors.js';
export type { Logger } from './logger.js';
export type { ServerOptions } from './options.js';
export { attachServer, createServer } from './server/create.js';
export type { Listening, ListenOptions } from './server/listen.js';
export type * from './server/types.js';
export type * from './types.js';
