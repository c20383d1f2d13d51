/** `infer` and `stream` on this process's own engine. */

import { onAbort } from '../base/abort.js';
import { AbortError, closed } from '../base/errors.js';
import { checkRequest } from '../protocol/request.js';
import { type EmitFn, eagerStream, isEmpty } from '../protocol/stream.js';
import type { CallOptions, InferRequest, InferResponse } from '../protocol/types.js';
import type { Engine } from './engine.js';
import { fromNativeResponse } from './response.js';

export class InProcessInference {
  protected isClosed = false;
  readonly #engine: Engine;

  constructor(engine: Engine) {
    this.#engine = engine;
  }

  infer(model: string, request: InferRequest, options: CallOptions = {}): Promise<InferResponse> {
    return this.#call(model, request, options);
  }

  stream(model: string, request: InferRequest, options: CallOptions = {}): AsyncIterableIterator<InferResponse> {
    return eagerStream(async (emit, left) => {
      const last = await this.#call(model, request, options, { emit, left });
      if (!isEmpty(last)) emit(last);
    });
  }

  /** Runs a request, and resolves with its last response. `left` cancels it if a stream's caller stops iterating. */
  #call(
    model: string,
    request: InferRequest,
    options: CallOptions,
    stream?: { emit: EmitFn<InferResponse>; left: AbortSignal },
  ): Promise<InferResponse> {
    return new Promise((resolve, reject) => {
      if (this.isClosed) throw closed();
      const checked = checkRequest(request, options);
      const { signal } = options;
      if (signal?.aborted) throw new AbortError(signal.reason);
      const { id, version } = checked;
      const { requests } = this.#engine;
      const requestId = requests.submitTensors(
        String(model),
        version,
        checked,
        (error, response) => {
          forget();
          if (error) reject(error);
          else resolve(fromNativeResponse(response, model, id));
        },
        stream && ((part) => stream.emit(fromNativeResponse(part, model, id), () => requests.acknowledge(requestId))),
      );
      const abort = () => {
        forget();
        requests.cancel(requestId);
        reject(new AbortError(signal?.reason));
      };
      const forget = onAbort(signal, abort);
      onAbort(stream?.left, abort);
    });
  }
}
