/** Runs one instance of a definition on this thread: tasks come from the engine, and go to its functions. */

import { setImmediate } from 'node:timers/promises';
import { codeOf, messageOf, NereidError } from '../errors.js';
import { checkTensor } from '../inference/request.js';
import type { InputTensor, ScriptNotice, ScriptRequest, ScriptTask } from '../native/addon.js';
import { Engine } from '../native/engine.js';
import { isRecord, show } from '../rules.js';
import { LocalInference } from '../server/local.js';
import { toTensors } from '../server/response.js';
import { suggest } from '../suggest.js';
import type { CallOptions } from '../types.js';
import type { ModelContext, ModelDefinition, ModelOutputs, SetupContext, TensorSpecs } from './definition.js';

/** How many responses a stream may be ahead of its caller. */
const WINDOW = 16;

export interface Placement {
  engineId: number;
  slotId: number;
  batches: boolean;
}

interface Stream {
  left: AbortController;
  ahead: number;
  wake?(): void;
}

/** Resolves once the instance serves, with a promise of its end. */
export async function runInstance(
  definition: ModelDefinition,
  placement: Placement,
  context: SetupContext,
): Promise<{ ended: Promise<void> }> {
  const state = await definition.setup?.(context);
  // Whoever waits for an answer keeps the process alive.
  const engine = Engine.attach(placement.engineId, { holdsProcess: false });
  const runner = new Runner(definition, placement.batches, { ...context, state }, engine);
  const unloaded = new Promise((resolve) =>
    engine.expect(engine.port.occupy(placement.slotId), resolve, (part: ScriptTask | ScriptNotice) =>
      runner.take(part),
    ),
  );
  const ended = unloaded
    .then(() => definition.teardown?.(state))
    .catch((error) => context.log.error(`teardown failed: ${stackOf(error)}`))
    .finally(() => engine.detach());
  return { ended };
}

export function stackOf(error: unknown): string {
  return (error instanceof Error && error.stack) || messageOf(error);
}

class Runner {
  readonly #definition: ModelDefinition;
  readonly #batches: boolean;
  readonly #context: ModelContext<unknown>;
  readonly #engine: Engine;
  readonly #binary: string[];
  readonly #streams = new Map<number, Stream>();

  constructor(
    definition: ModelDefinition,
    batches: boolean,
    context: SetupContext & { state: unknown },
    engine: Engine,
  ) {
    const local = new LocalInference(engine);
    this.#definition = definition;
    this.#batches = batches;
    this.#context = { ...context, infer: local.infer.bind(local), stream: local.stream.bind(local) } as ModelContext;
    this.#engine = engine;
    this.#binary = Object.keys(definition.inputs).filter((name) => definition.inputs[name]?.binary);
  }

  take(part: ScriptTask | ScriptNotice): void {
    if (!('task' in part)) {
      void this.#run(part);
      return;
    }
    const stream = this.#streams.get(part.task);
    if (part.isCancelled) stream?.left.abort();
    else if (stream) stream.ahead--;
    stream?.wake?.();
  }

  async #run(task: ScriptTask): Promise<void> {
    const stream: Stream = { left: new AbortController(), ahead: 0 };
    try {
      const request = this.#engine.read(() => task.read(this.#binary));
      const last = this.#definition.stream ? await this.#stream(task, request, stream) : await this.#execute(request);
      this.#engine.read(() => task.finish(last));
    } catch (error) {
      const code = stream.left.signal.aborted ? 'CANCELLED' : codeOf(error);
      if (code === 'INTERNAL') this.#context.log.error(stackOf(error));
      task.fail({ code, message: messageOf(error) });
    } finally {
      this.#streams.delete(task.id);
    }
  }

  async #execute(request: ScriptRequest): Promise<InputTensor[]> {
    const outputs = this.#check(
      await this.#definition.execute?.(toTensors(request.inputs) as never, this.#context),
      request,
    );
    const missing = request.wanted.find((name) => !outputs.some((output) => output.name === name));
    if (missing) throw new NereidError('INTERNAL', `execute did not return output '${missing}'`);
    return outputs;
  }

  async #stream(task: ScriptTask, request: ScriptRequest, stream: Stream): Promise<InputTensor[]> {
    const [{ signal }, shared] = [stream.left, this.#context];
    const { id, parameters, sequenceId, startsSequence: start, endsSequence: end } = request;
    const linked = (options: CallOptions = {}) => ({
      ...options,
      signal: options.signal ? AbortSignal.any([options.signal, signal]) : signal,
    });
    const calls: Pick<ModelContext, 'infer' | 'stream'> = {
      infer: (model, inner, options) => shared.infer(model, inner, linked(options)),
      stream: (model, inner, options) => shared.stream(model, inner, linked(options)),
    };
    const sequence = sequenceId === undefined ? undefined : { id: sequenceId, start, end };
    const context = { ...shared, ...calls, signal, id, parameters: JSON.parse(parameters), sequence };
    this.#streams.set(task.id, stream);
    for await (const outputs of this.#definition.stream?.(toTensors(request.inputs) as never, context) ?? []) {
      const checked = this.#check(outputs, request);
      this.#engine.read(() => task.send(checked));
      stream.ahead++;
      // A generator that never waits would otherwise keep out a cancel, and the other streams.
      await setImmediate();
      while (stream.ahead >= WINDOW && !signal.aborted)
        await new Promise<void>((wake) => Object.assign(stream, { wake }));
      signal.throwIfAborted();
    }
    return [];
  }

  #check(outputs: ModelOutputs<TensorSpecs> | undefined, { inputs }: ScriptRequest): InputTensor[] {
    const specs = this.#definition.outputs;
    try {
      if (!isRecord(outputs)) throw new Error(`the model must give its outputs by name, but gave ${show(outputs)}`);
      return Object.entries(outputs).flatMap(([name, output]) => {
        const spec = Object.hasOwn(specs, name) ? specs[name] : undefined;
        if (!spec) throw new Error(`the model has no output '${name}'; ${suggest(name, Object.keys(specs))}`);
        if (output === undefined) return [];
        const dims = [...(this.#batches ? [inputs[0]?.shape[0] ?? 1] : []), ...spec.dims];
        const isBare = Array.isArray(output) || ArrayBuffer.isView(output);
        const tensor = isBare ? { data: output, shape: fillShape(name, dims, (output as []).length) } : output;
        return checkTensor('output', name, { ...tensor, datatype: spec.datatype } as never);
      });
    } catch (cause) {
      throw new NereidError('INTERNAL', messageOf(cause), { cause });
    }
  }
}

function fillShape(name: string, dims: number[], count: number): number[] {
  const fixed = dims.reduce((product, size) => product * Math.abs(size), 1);
  const free = dims.filter((size) => size === -1).length;
  if (free > 1) throw new Error(`output '${name}' has several axes of any size; give it as { data, shape }`);
  if (free === 0 ? count !== fixed : count % fixed !== 0)
    throw new Error(`output '${name}' has ${count} elements, which do not fill the shape [${dims}]`);
  return dims.map((size) => (size === -1 ? count / fixed : size));
}
