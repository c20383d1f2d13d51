/** The body of an error on OpenAI's routes. */

import { BadParameter, codeOf, messageOf, reasonOf } from '../../base/errors.js';

export function describeError(error: unknown, status: number): object {
  // Clients shorten a conversation and try again when they see this code.
  const tooLong = reasonOf(error) === 'context-length' ? 'context_length_exceeded' : null;
  return {
    error: {
      message: messageOf(error),
      type: status < 500 ? 'invalid_request_error' : 'server_error',
      param: error instanceof BadParameter ? error.parameter : null,
      code: codeOf(error) === 'NOT_FOUND' ? 'model_not_found' : tooLong,
    },
  };
}
