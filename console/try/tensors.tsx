/** The form that suits any model: each input's shape and values. */

import { useState } from 'preact/hooks';
import { messageOf } from '../../ts/base/errors.js';
import { elementCount, plainElement } from '../../ts/protocol/sample-values.js';
import type { ServingStatus } from '../../ts/protocol/status.js';
import type { Snippets } from './snippets.js';
import {
  describeTensorCall,
  parseTensor,
  pathOf,
  printBody,
  type SequenceFields,
  type TypedTensor,
} from './tensor-call.js';
import { type FormProps, JsonView, TextField, TrialLayout, useTrial } from './trial.js';

/** A tensor of up to this many elements starts with each written out, ready to edit. */
const MAX_WRITTEN_OUT = 64;

function sampleOf({ name, datatype, shape, optional }: ServingStatus['inputs'][number]): TypedTensor {
  const count = elementCount(shape);
  const values = Array(count <= MAX_WRITTEN_OUT ? count : 1).fill(JSON.stringify(plainElement(name, datatype)));
  return { name, datatype, shape: shape.map(Math.abs).join(', '), values: optional ? '' : values.join(', ') };
}

export function TensorsForm(props: FormProps) {
  const { inputs, is_decoupled, is_stateful } = props.serving;
  const trial = useTrial();
  const [edits, setEdits] = useState<ReadonlyMap<string, TypedTensor>>(new Map());
  const [sequence, setSequence] = useState<SequenceFields>({ id: 1, start: true, end: true });
  const [reply, setReply] = useState<unknown>();
  const typed = inputs.map((input) => edits.get(input.name) ?? sampleOf(input));
  const edit = (tensor: TypedTensor) => setEdits(new Map(edits).set(tensor.name, tensor));
  const makeCall = () => {
    const tensors = typed.filter(({ values }, at) => values.trim() || !inputs[at]?.optional).map(parseTensor);
    return { ...props, tensors, sequence: is_stateful ? sequence : undefined };
  };
  const run = async () => {
    const call = makeCall();
    setReply(undefined);
    const append = (event: unknown) => setReply((earlier: unknown[] = []) => [...earlier, event]);
    const last = await trial.post(pathOf(call), printBody(call), is_decoupled ? append : undefined);
    if (!is_decoupled) setReply(last);
  };
  let snippets: Snippets | string;
  try {
    snippets = describeTensorCall(makeCall());
  } catch (error) {
    snippets = messageOf(error);
  }
  const flag = (key: 'start' | 'end', label: string) => (
    <label class="check">
      <input
        type="checkbox"
        checked={sequence[key]}
        onChange={(event) => setSequence({ ...sequence, [key]: event.currentTarget.checked })}
      />
      {label}
    </label>
  );
  return (
    <TrialLayout
      trial={trial}
      onRun={run}
      snippets={snippets}
      result={reply !== undefined && <JsonView value={reply} />}
    >
      {typed.map((tensor, at) => (
        <fieldset key={tensor.name} class="tensor stack">
          <legend>
            {tensor.name}{' '}
            <span class="mono muted">
              {tensor.datatype} [{inputs[at]?.shape.join(', ')}] {inputs[at]?.optional && 'optional'}
            </span>
          </legend>
          <label class="field">
            Shape
            <input
              class="mono"
              value={tensor.shape}
              onInput={(event) => edit({ ...tensor, shape: event.currentTarget.value })}
            />
          </label>
          <TextField
            label="Values, or one to fill it with"
            isCode
            isOptional
            rows={2}
            value={tensor.values}
            onChange={(values) => edit({ ...tensor, values })}
          />
        </fieldset>
      ))}
      {is_stateful && (
        <div class="row">
          <label class="field">
            Sequence
            <input
              type="number"
              min="1"
              required
              defaultValue={sequence.id}
              onInput={(event) => setSequence({ ...sequence, id: Number(event.currentTarget.value) })}
            />
          </label>
          {flag('start', 'Starts it')}
          {flag('end', 'Ends it')}
        </div>
      )}
    </TrialLayout>
  );
}
