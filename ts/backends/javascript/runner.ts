/** Runs one instance of a definition on this thread: tasks come from the engine, and go to its functions. */

import { setImmediate } from 'node:timers/promises';
import { codeOf, messageOf, NereidError, splitHelp } from '../../base/errors.js';
import { isRecord, show } from '../../base/rules.js';
import { suggest } from '../../base/suggest.js';
import type { InputTensor, ScriptRequest, ScriptTask, TaskCancelOrAckNotice } from '../../native/addon.js';
import { Engine } from '../../native/engine.js';
import { callNative } from '../../native/errors.js';
import { InProcessInference } from '../../native/local-inference.js';
import { toTensors } from '../../native/response.js';
import type {
  ModelContext,
  ModelDefinition,
  ModelOutputs,
  SetupContext,
  StreamContext,
  TensorSpecs,
} from '../../protocol/model-definition.js';
import { checkTensor } from '../../protocol/request.js';
import type { CallOptions } from '../../protocol/types.js';

/** How many responses a stream may be ahead of its caller. */
const WINDOW = 16;

/** Which slot of which engine an instance serves, and how its tasks arrive. */
export interface InstanceSlotSettings {
  engineId: number;
  slotId: number;
  /** Whether the instance gets requests one by one, rather than as batches. */
  takesRequests: boolean;
  batches: boolean;
  /** Whether an input is ragged, in which case the inputs do not show how many rows there are. */
  isRagged: boolean;
}

/** One response stream's cancellation and backpressure. */
interface StreamFlowControl {
  /** Held here so that a call whose promise can never settle is found to hang, and its task is not collected first. */
  task: ScriptTask;
  cancellation: AbortController;
  ahead: number;
  wake?(): void;
}

/** Sets the instance up and starts serving. The result's `ended` resolves after the model is unloaded and torn down. */
export async function runInstance(
  definition: ModelDefinition,
  assignment: InstanceSlotSettings,
  context: SetupContext,
): Promise<{ ended: Promise<void>; vacate(): void }> {
  const state = await definition.setup?.(context);
  // The instance does not keep the process alive; a caller that waits for a response does.
  const engine = Engine.attach(assignment.engineId, { holdsProcess: false });
  const runner = new InstanceRunner(definition, assignment, { ...context, state }, engine);
  const unloaded = engine.runtimes.occupy(assignment.slotId, (work) => runner.take(work));
  const ended = unloaded
    .then(() => definition.teardown?.(state))
    .catch((error) => context.log.error(`teardown failed: ${stackOf(error)}`))
    .finally(() => engine.detach());
  return { ended, vacate: () => engine.runtimes.vacate() };
}

export function stackOf(error: unknown): string {
  return (error instanceof Error && error.stack) || messageOf(error);
}

class InstanceRunner {
  readonly #definition: ModelDefinition;
  readonly #assignment: InstanceSlotSettings;
  readonly #context: ModelContext<unknown>;
  readonly #binary: string[];
  readonly #streams = new Map<number, StreamFlowControl>();

  constructor(
    definition: ModelDefinition,
    assignment: InstanceSlotSettings,
    context: SetupContext & { state: unknown },
    engine: Engine,
  ) {
    const local = new InProcessInference(engine);
    this.#definition = definition;
    this.#assignment = assignment;
    this.#context = { ...context, infer: local.infer.bind(local), stream: local.stream.bind(local) } as ModelContext;
    this.#binary = Object.keys(definition.inputs).filter((name) => definition.inputs[name]?.binary);
  }

  take(part: ScriptTask | TaskCancelOrAckNotice): void {
    if (!('task' in part)) {
      void this.#run(part);
      return;
    }
    const stream = this.#streams.get(part.task);
    if (part.isCancelled) stream?.cancellation.abort();
    else if (stream) stream.ahead--;
    stream?.wake?.();
  }

  async #run(task: ScriptTask): Promise<void> {
    const stream: StreamFlowControl = { task, cancellation: new AbortController(), ahead: 0 };
    try {
      const request = callNative(() => task.read(this.#binary));
      const context = this.#assignment.takesRequests
        ? this.#contextOf(request, stream.cancellation.signal)
        : this.#context;
      this.#streams.set(task.id, stream);
      const last = await (this.#definition.stream
        ? this.#stream(task, request, context as StreamContext<unknown>, stream)
        : this.#execute(request, context));
      callNative(() => task.finish(last));
    } catch (error) {
      const code = stream.cancellation.signal.aborted ? 'CANCELLED' : codeOf(error);
      if (code === 'INTERNAL') this.#context.log.error(stackOf(error));
      task.fail({ code, ...splitHelp(error) });
    } finally {
      this.#streams.delete(task.id);
    }
  }

  async #execute(request: ScriptRequest, context: ModelContext<unknown>): Promise<InputTensor[]> {
    const outputs = this.#check(await this.#definition.execute?.(toTensors(request.inputs) as never, context), request);
    const missing = request.wanted.find((name) => !outputs.some((output) => output.name === name));
    if (missing) throw new NereidError('INTERNAL', `execute did not return output '${missing}'`);
    return outputs;
  }

  #contextOf(request: ScriptRequest, signal: AbortSignal): StreamContext<unknown> {
    const shared = this.#context;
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
    return { ...shared, ...calls, signal, id, parameters: JSON.parse(parameters), sequence };
  }

  async #stream(
    task: ScriptTask,
    request: ScriptRequest,
    context: StreamContext<unknown>,
    stream: StreamFlowControl,
  ): Promise<InputTensor[]> {
    const { signal } = context;
    for await (const outputs of this.#definition.stream?.(toTensors(request.inputs) as never, context) ?? []) {
      const checked = this.#check(outputs, request);
      callNative(() => task.send(checked));
      stream.ahead++;
      // Yield to the event loop, or a generator that never awaits would block cancellations and the other streams.
      await setImmediate();
      while (stream.ahead >= WINDOW && !signal.aborted)
        await new Promise<void>((wake) => Object.assign(stream, { wake }));
      signal.throwIfAborted();
    }
    return [];
  }

  #check(outputs: ModelOutputs<TensorSpecs> | undefined, { inputs }: ScriptRequest): InputTensor[] {
    const specs = this.#definition.outputs;
    const { batches, takesRequests, isRagged } = this.#assignment;
    try {
      if (!isRecord(outputs)) throw new Error(`the model must give its outputs by name, but gave ${show(outputs)}`);
      return Object.entries(outputs).flatMap(([name, output]) => {
        const spec = Object.hasOwn(specs, name) ? specs[name] : undefined;
        if (!spec) throw new Error(`the model has no output '${name}'; ${suggest(name, Object.keys(specs))}`);
        if (output === undefined) return [];
        const dims = [...(batches ? [isRagged ? -1 : (inputs[0]?.shape[0] ?? 1)] : []), ...spec.dims];
        const isBare = Array.isArray(output) || ArrayBuffer.isView(output);
        // Rows of different lengths could add up by chance, and give one caller another's values.
        if (isBare && spec.dims.filter((size) => size === -1).length > Number(takesRequests))
          throw new Error(`the shape of output '${name}' cannot be told from its length; give it as { data, shape }`);
        const tensor = isBare ? { data: output, shape: fillShape(name, dims, (output as []).length) } : output;
        const checked = checkTensor('output', name, { ...tensor, datatype: spec.datatype } as never);
        const fits =
          checked.shape.length === dims.length && dims.every((size, at) => [-1, checked.shape[at]].includes(size));
        if (!fits && !isRagged) throw new Error(`output '${name}' has the shape [${checked.shape}], and not [${dims}]`);
        return checked;
      });
    } catch (cause) {
      throw new NereidError('INTERNAL', messageOf(cause), { cause });
    }
  }
}

function fillShape(name: string, dims: number[], count: number): number[] {
  const fixed = dims.reduce((product, size) => product * Math.abs(size), 1);
  if (dims.includes(-1) ? count % fixed !== 0 : count !== fixed)
    throw new Error(`output '${name}' has ${count} elements, which do not fill the shape [${dims}]`);
  return dims.map((size) => (size === -1 ? count / fixed : size));
}
