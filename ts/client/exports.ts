/** What `nereid-server/client` exports on every platform, besides `createClient`. */

export { AbortError, type ErrorCode, NereidError } from '../base/errors.js';
export type * from '../protocol/chat.js';
export type * from '../protocol/types.js';
export type * from './types.js';
