/** What every form shares: sending its call, and showing the answer's details and the call as code. */

import type { ComponentChildren } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';
import { parseLossless } from '../../ts/base/json.js';
import { EventReader } from '../../ts/client/events.js';
import { formatDuration } from '../../ts/protocol/figures.js';
import type { ServingStatus } from '../../ts/protocol/status.js';
import { type Action, useAction } from '../action.js';
import { send } from '../api.js';
import { Card, Choice, CodeBlock, Failure } from '../components/basics.js';
import { Store, useStore } from '../store.js';
import type { Snippets } from './snippets.js';

const LANGUAGES = { curl: 'curl', typescript: 'TypeScript', python: 'Python' };

/** How much of a reply is shown as text. A large tensor would freeze the page. */
const MAX_SHOWN_CHARACTERS = 20_000;

const language = new Store<keyof Snippets>('curl');

export interface FormProps {
  name: string;
  /** Undefined leaves the version to the server. */
  version: string | undefined;
  serving: ServingStatus;
}

export interface Trial extends Action {
  /** Who answered the last call, and how fast. */
  details: Record<string, string | undefined> | undefined;
  /** Posts a body, and resolves to the reply's JSON. The events of a stream go to `onEvent` as they come. */
  post<Reply>(path: string, body: object | string, onEvent?: (event: Reply) => void): Promise<Reply | undefined>;
  stop(): void;
}

export function useTrial(): Trial {
  const action = useAction();
  const [details, setDetails] = useState<Trial['details']>();
  const running = useRef<AbortController>(undefined);
  const stop = () => running.current?.abort();
  useEffect(() => stop, []);
  async function post<Reply>(path: string, body: object | string, onEvent?: (event: Reply) => void) {
    running.current = new AbortController();
    const { signal } = running.current;
    const began = performance.now();
    setDetails(undefined);
    try {
      const response = await send(path, { body, signal });
      const reply = onEvent ? await readEvents(response, onEvent) : parseLossless(await response.text());
      const timing = (name: string) =>
        new RegExp(`${name};dur=([\\d.]+)`).exec(response.headers.get('server-timing') ?? '')?.[1];
      setDetails({
        Version: (reply as { model_version?: string } | undefined)?.model_version,
        'Round trip': formatDuration(performance.now() - began),
        Queue: formatDuration(Number(timing('queue') ?? 0)),
        [onEvent ? 'First response' : 'Compute']: formatDuration(Number(timing('compute') ?? 0)),
        'X-Request-Id': response.headers.get('x-request-id') ?? undefined,
      });
      return reply as Reply;
    } catch (error) {
      if (signal.aborted) return undefined;
      throw error;
    }
  }
  return { ...action, details, post, stop };
}

/** Resolves to the last event. */
async function readEvents<Reply>(response: Response, onEvent: (event: Reply) => void): Promise<Reply | undefined> {
  let last: Reply | undefined;
  const reader = new EventReader<Reply>((event) => {
    last = event;
    onEvent(event);
  });
  await response.body?.pipeTo(new WritableStream({ write: reader.read }));
  return last;
}

export function TrialLayout(props: {
  trial: Trial;
  /** The work of the form's button. */
  onRun(): Promise<unknown>;
  button?: string;
  /** The call as code, or why the form does not make one yet. */
  snippets: Snippets | string;
  /** Left out by a form that shows its answers itself. */
  result?: ComponentChildren;
  children: ComponentChildren;
}) {
  const { trial, snippets, result } = props;
  const chosen = useStore(language);
  return (
    <div class="columns">
      <Card title="Request">
        <form
          class="stack"
          onSubmit={(event) => {
            event.preventDefault();
            void trial.run(props.onRun);
          }}
        >
          {props.children}
          <div class="row">
            <button type="submit" class="primary" aria-disabled={trial.isBusy}>
              {props.button ?? 'Run'}
            </button>
            {trial.isBusy && (
              <button type="button" onClick={trial.stop}>
                Stop
              </button>
            )}
          </div>
        </form>
      </Card>
      <div class="stack wide-gap">
        <Card title="Response">
          <div class="stack" aria-live="polite" aria-busy={trial.isBusy}>
            <Failure message={trial.error} />
            {!trial.error && result}
            {!trial.error && !result && !trial.details && (
              <p class="empty">{trial.isBusy ? 'Running…' : 'The answer appears here.'}</p>
            )}
            {trial.details && (
              <dl class="facts">
                {Object.entries(trial.details).map(([name, value]) => (
                  <div key={name}>
                    <dt>{name}</dt>
                    <dd>{value}</dd>
                  </div>
                ))}
              </dl>
            )}
          </div>
        </Card>
        <Card
          title="The same call"
          aside={<Choice label="Language" options={LANGUAGES} value={chosen} onChange={(it) => language.set(it)} />}
        >
          {typeof snippets === 'string' ? (
            <p class="muted">{snippets}</p>
          ) : (
            <CodeBlock label="The code" text={snippets[chosen]} />
          )}
        </Card>
      </div>
    </div>
  );
}

export function TextField(props: {
  label: string;
  value: string;
  onChange(text: string): void;
  rows?: number;
  isOptional?: boolean;
  isCode?: boolean;
}) {
  return (
    <label class="field">
      {props.label}
      <textarea
        class={props.isCode ? 'mono' : undefined}
        rows={props.rows ?? 3}
        required={!props.isOptional}
        spellcheck={!props.isCode}
        value={props.value}
        onInput={(event) => props.onChange(event.currentTarget.value)}
      />
    </label>
  );
}

export function JsonView({ value }: { value: unknown }) {
  // A list of numbers goes on one line.
  const text = JSON.stringify(value, null, 2).replaceAll(/\[\n[^[\]{}"]*\]/g, (list) =>
    list.replaceAll(/\s+/g, '').replaceAll(',', ', '),
  );
  const rest = text.length - MAX_SHOWN_CHARACTERS;
  return (
    <CodeBlock
      label="The reply"
      text={rest > 0 ? `${text.slice(0, MAX_SHOWN_CHARACTERS)}\n… and ${rest} more characters` : text}
    />
  );
}

/** The lines of a text that are not blank. */
export function linesOf(text: string): string[] {
  return text.split('\n').filter((line) => line.trim());
}
