/** Reads the server-sent events of a streamed answer. */

import { NereidError } from '../base/errors.js';
import { decodeOrThrow } from './codec.js';

export class EventReader<Event> {
  readonly #decoder = new TextDecoder();
  readonly #emit: (event: Event) => void;
  /** The start of a line whose end has not come. */
  #rest = '';
  #isDone = false;

  constructor(emit: (event: Event) => void) {
    this.#emit = emit;
  }

  readonly read = (bytes: Uint8Array): void => {
    const lines = (this.#rest + this.#decoder.decode(bytes, { stream: true })).split('\n');
    this.#rest = lines.pop() ?? '';
    for (const data of lines
      .filter((line) => line.startsWith('data:'))
      .map((line) => line.slice('data:'.length).trim())) {
      this.#isDone ||= data === '[DONE]';
      if (this.#isDone) return;
      const event = decodeOrThrow(() => JSON.parse(data));
      if (event.error)
        throw new NereidError(
          event.error.type === 'server_error' ? 'INTERNAL' : 'INVALID_ARG',
          event.error.message ?? event.error,
        );
      this.#emit(event);
    }
  };

  /** Throws if the stream stopped before `[DONE]`, with which OpenAI's routes end. */
  end(): void {
    if (!this.#isDone) throw new NereidError('UNAVAILABLE', 'the connection closed before the answer ended');
  }
}
