/** The small parts that every page uses. */

import type { ComponentChildren } from 'preact';
import { useState } from 'preact/hooks';
import type { NereidError } from '../../ts/base/errors.js';
import type { ModelSummary } from '../../ts/protocol/status.js';
import { apiKey } from '../api.js';
import { KeyForm } from './key-form.js';

const COPIED_MS = 1500;

export type Tone = 'good' | 'busy' | 'bad' | 'neutral';

const STATE_TONES: Record<ModelSummary['state'], Tone> = {
  ready: 'good',
  loading: 'busy',
  unloading: 'busy',
  failed: 'bad',
  unloaded: 'neutral',
};

export function Badge({ tone, children }: { tone: Tone; children: ComponentChildren }) {
  return <span class={`badge ${tone}`}>{children}</span>;
}

export function StateBadge({ model: { state, problem } }: { model: ModelSummary }) {
  if (state === 'ready' && problem) return <Badge tone="busy">ready, reload failed</Badge>;
  return <Badge tone={STATE_TONES[state]}>{state}</Badge>;
}

export function Card({
  title,
  aside,
  children,
}: {
  title: string;
  aside?: ComponentChildren;
  children: ComponentChildren;
}) {
  return (
    <section class="card" aria-label={title}>
      <div class="card-head">
        <h2>{title}</h2>
        {aside}
      </div>
      {children}
    </section>
  );
}

/** One large figure. It belongs in a `<dl class="stats">`. */
export function Stat({ label, value, note, isBad }: { label: string; value: string; note?: string; isBad?: boolean }) {
  return (
    <div class="stat">
      <dt>{label}</dt>
      <dd class={isBad ? 'figure bad-text' : 'figure'}>{value}</dd>
      {note && <dd class="muted">{note}</dd>}
    </div>
  );
}

/** `share` is from 0 to 1. It only repeats a figure that stands beside it, so screen readers skip it. */
export function Bar({ share, isBad }: { share: number; isBad?: boolean }) {
  return (
    <span class={isBad ? 'bar full' : 'bar'} aria-hidden="true">
      <span style={{ width: `${Math.min(Math.max(share, 0), 1) * 100}%` }} />
    </span>
  );
}

/** A message from the server, in which backticks mark code. */
export function Message({ text }: { text: string }) {
  return <>{text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? <code key={at}>{part}</code> : part))}</>;
}

export function Failure({ message }: { message: string | undefined }) {
  return message ? (
    <p role="alert" class="failure">
      <Message text={message} />
    </p>
  ) : null;
}

/** A region that scrolls, which a keyboard must be able to reach. */
export function Scroller({
  label,
  class: name = 'scroller',
  children,
}: {
  label: string;
  class?: string;
  children: ComponentChildren;
}) {
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: WCAG 2.1.1 asks for it on a region that scrolls.
    <section class={name} aria-label={label} tabIndex={0}>
      {children}
    </section>
  );
}

export function CodeBlock({ label, text }: { label: string; text: string }) {
  const [isCopied, setCopied] = useState(false);
  const copy = async () => {
    await navigator.clipboard.writeText(text);
    setCopied(true);
    setTimeout(() => setCopied(false), COPIED_MS);
  };
  return (
    <div class="code">
      <Scroller label={label}>
        <pre>{text}</pre>
      </Scroller>
      {/* Over plain HTTP, only localhost has the clipboard. */}
      {isSecureContext && (
        <button type="button" class="copy" onClick={copy}>
          {isCopied ? 'Copied' : 'Copy'}
        </button>
      )}
    </div>
  );
}

export function Choice<Value extends string>(props: {
  label: string;
  options: Readonly<Record<Value, string>>;
  value: Value;
  onChange(value: NoInfer<Value>): void;
}) {
  return (
    <fieldset class="choice" aria-label={props.label}>
      {(Object.keys(props.options) as Value[]).map((value) => (
        <button key={value} type="button" aria-pressed={value === props.value} onClick={() => props.onChange(value)}>
          {props.options[value]}
        </button>
      ))}
    </fieldset>
  );
}

/** What a page shows while it has no data: that it waits, that it needs a key, or why it was refused. */
export function NoData({ error }: { error: NereidError | undefined }) {
  if (!error) return <p class="empty">Loading…</p>;
  const needsKey = error.status === 401;
  return (
    <div class="card gate stack">
      <h1>{needsKey ? 'This server needs a key' : error.status === 404 ? 'Not found' : 'The server refused'}</h1>
      <Failure message={needsKey ? apiKey.value && 'The server does not know that key.' : error.message} />
      {needsKey ? <KeyForm /> : <a href="#/">Go to the overview</a>}
    </div>
  );
}
