/** `infer` and `stream` on this process's own engine. */

import { onAbort, untilAborted } from '../base/abort.js';
import { AbortError, closed } from '../base/errors.js';
import { copyElements } from '../protocol/plain-input.js';
import {
  type CallerRequest,
  checkRequest,
  type ValidatedInferRequest,
  type ValidatedInputTensor,
  withShapes,
} from '../protocol/request.js';
import { type EmitFn, eagerStream, isEmpty } from '../protocol/stream.js';
import type { CallOptions, InferResponse, TensorMetadata } from '../protocol/types.js';
import type { AnswerTiming, TensorResponse } from './addon.js';
import type { Engine } from './engine.js';
import { fromNativeResponse } from './response.js';

/** Where a stream's responses go. `left` cancels the request if the stream's caller stops iterating. */
interface StreamTarget {
  emit: EmitFn<InferResponse>;
  left: AbortSignal;
}

/** An HTTP call that makes inference requests of its own, as one for embeddings does. */
export interface CallOrigin {
  readonly id: string;
  readonly tracestate: string | undefined;
  isSubmitted: boolean;
  addAnswer(answer: AnswerTiming): void;
}

export class InProcessInference {
  protected isClosed = false;
  readonly #engine: Engine;
  readonly #origin: CallOrigin | undefined;
  readonly #trafficDraw: number | undefined;

  /** `call` is given if all the requests belong to one call. They then reach the same version of each model. */
  constructor(engine: Engine, call?: { origin: CallOrigin | undefined }) {
    this.#engine = engine;
    this.#origin = call?.origin;
    this.#trafficDraw = call && Math.random();
  }

  infer(model: string, request: CallerRequest, options: CallOptions = {}): Promise<InferResponse> {
    return this.#call(model, request, options);
  }

  stream(model: string, request: CallerRequest, options: CallOptions = {}): AsyncIterableIterator<InferResponse> {
    return eagerStream(async (emit, left) => {
      const last = await this.#call(model, request, options, { emit, left });
      if (!isEmpty(last)) emit(last);
    });
  }

  /** The inputs that a model declares, which give plain inputs their shapes. A model's own calls cannot look them up. */
  protected async declaredInputs(_model: string, _version: string | undefined): Promise<readonly TensorMetadata[]> {
    return [];
  }

  /** Runs a request, and resolves with its last response. */
  #call(model: string, request: CallerRequest, options: CallOptions, stream?: StreamTarget): Promise<InferResponse> {
    try {
      if (this.isClosed) throw closed();
      const checked = checkRequest(request, options);
      const hasPlainInput = checked.inputs.some(({ isPlain }) => isPlain);
      return hasPlainInput
        ? this.#submitPlain(model, checked, options.signal, stream)
        : this.#submit(model, checked, options.signal, stream);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  async #submitPlain(
    model: string,
    checked: ValidatedInferRequest,
    signal: AbortSignal | undefined,
    stream: StreamTarget | undefined,
  ): Promise<InferResponse> {
    // The model may have to load first, and the caller may reuse its arrays meanwhile.
    const copy = { ...checked, inputs: checked.inputs.map(copyInput) };
    const declared = await untilAborted(signal, () => this.declaredInputs(String(model), copy.version));
    if (stream?.left.aborted) throw new AbortError(stream.left.reason);
    return this.#submit(model, withShapes(copy, declared), signal, stream);
  }

  #submit(
    model: string,
    checked: ValidatedInferRequest,
    signal: AbortSignal | undefined,
    stream: StreamTarget | undefined,
  ): Promise<InferResponse> {
    return new Promise((resolve, reject) => {
      if (signal?.aborted) throw new AbortError(signal.reason);
      const { id, version } = checked;
      const { requests } = this.#engine;
      const origin = this.#origin;
      const convert = (response: TensorResponse) => {
        const { modelVersion, queueMs, computeMs } = response;
        origin?.addAnswer({ modelVersion, queueMs, computeMs });
        return fromNativeResponse(response, model, id);
      };
      const trafficDraw = this.#trafficDraw;
      if (origin) origin.isSubmitted = true;
      const requestId = requests.submitTensors(
        String(model),
        version,
        trafficDraw === undefined
          ? checked
          : { ...checked, trafficDraw, callId: origin?.id, tracestate: origin?.tracestate },
        (error, response) => {
          forget();
          if (error) reject(error);
          else resolve(convert(response));
        },
        stream && ((part) => stream.emit(convert(part), () => requests.acknowledge(requestId))),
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

function copyInput(input: ValidatedInputTensor): ValidatedInputTensor {
  const { shape, bytes, strings } = input;
  return { ...input, shape: [...shape], bytes: bytes?.slice(), strings: strings && copyElements(strings) };
}
