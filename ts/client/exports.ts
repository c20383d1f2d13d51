/** What `nereid-server/client` exports on every platform, besides `createClient`. */

export { AbortError, type ErrorCode, NereidError } from '../errors.js';
export type * from '../types.js';
export type * from './types.js';
