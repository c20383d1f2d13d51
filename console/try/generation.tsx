/** The forms for a language model. Both stream their answers. */

import { useEffect, useRef, useState } from 'preact/hooks';
import type { ChatChunk } from '../../ts/protocol/chat.js';
import { API_ROOT } from '../api.js';
import { curlJson, literal, python, type Snippets, typescript, typescriptFetch } from './snippets.js';
import { type FormProps, TextField, TrialLayout, useTrial } from './trial.js';

interface Turn {
  role: 'user' | 'assistant';
  content: string;
  reasoning?: string;
}

interface Sampling {
  max_tokens: number;
  temperature: number;
}

/** The sampling members and their fields. A model with no input for them gets neither. */
function useSampling({ inputs }: FormProps['serving']) {
  const [sampling, setSampling] = useState<Sampling>({ max_tokens: 256, temperature: 0.7 });
  if (!inputs.some(({ name }) => name === 'sampling_parameters')) return { sampling: {}, fields: null };
  const field = (key: keyof Sampling, label: string, range: { min: number; max?: number; step: number | 'any' }) => (
    <label class="field">
      {label}
      <input
        type="number"
        required
        {...range}
        defaultValue={sampling[key]}
        onInput={(event) => setSampling({ ...sampling, [key]: Number(event.currentTarget.value) })}
      />
    </label>
  );
  const fields = (
    <div class="row">
      {field('max_tokens', 'Most tokens', { min: 1, step: 1 })}
      {field('temperature', 'Temperature', { min: 0, max: 2, step: 'any' })}
    </div>
  );
  return { sampling, fields };
}

export function ChatForm({ name, version, serving }: FormProps) {
  const trial = useTrial();
  const { sampling, fields } = useSampling(serving);
  const [turns, setTurns] = useState<Turn[]>([]);
  const [draft, setDraft] = useState('');
  const log = useRef<HTMLOListElement>(null);
  useEffect(() => log.current?.scrollTo(0, log.current.scrollHeight), [turns]);
  const requestFor = (conversation: Turn[]) => ({
    messages: conversation.map(({ role, content }) => ({ role, content })),
    ...sampling,
    model_version: version,
  });
  const next: Turn[] = [...turns, { role: 'user', content: draft || 'Hello' }];
  const run = async () => {
    const answer = { role: 'assistant' as const, content: '', reasoning: '' };
    setDraft('');
    setTurns([...next, answer]);
    const body = { model: name, ...requestFor(next), stream: true };
    await trial
      .post<ChatChunk>('/v1/chat/completions', body, ({ choices: [choice] }) => {
        answer.content += choice?.delta.content ?? '';
        answer.reasoning += choice?.delta.reasoning_content ?? '';
        setTurns([...next, { ...answer }]);
      })
      .catch((error) => {
        // The message goes back into the box, so that it can be sent again.
        setTurns(turns);
        setDraft(draft);
        throw error;
      });
  };
  const shown = requestFor(draft || turns.length === 0 ? next : turns.slice(0, -1));
  return (
    <TrialLayout trial={trial} onRun={run} button="Send" snippets={describeChat(name, shown)}>
      {turns.length > 0 && (
        // biome-ignore lint/a11y/noNoninteractiveTabindex: It scrolls, so a keyboard must be able to reach it.
        <ol ref={log} class="conversation" aria-label="Conversation" tabIndex={0}>
          {turns.map(({ role, content, reasoning }, at) => (
            <li key={at} class={role}>
              {reasoning && <span class="subline">{reasoning}</span>}
              {content || '…'}
            </li>
          ))}
        </ol>
      )}
      <label class="field">
        Message
        <textarea
          rows={2}
          required
          value={draft}
          onInput={(event) => setDraft(event.currentTarget.value)}
          onKeyDown={(event) => {
            if (event.key !== 'Enter' || event.shiftKey || event.isComposing) return;
            event.preventDefault();
            event.currentTarget.form?.requestSubmit();
          }}
        />
      </label>
      {fields}
      {turns.length > 0 && !trial.isBusy && (
        <button type="button" class="link" onClick={() => setTurns([])}>
          Start a new conversation
        </button>
      )}
    </TrialLayout>
  );
}

export function CompletionForm({ name, version, serving }: FormProps) {
  const trial = useTrial();
  const { sampling, fields } = useSampling(serving);
  const [prompt, setPrompt] = useState('Once upon a time');
  const [text, setText] = useState('');
  const request = { prompt, ...sampling, model_version: version };
  const body = { model: name, ...request, stream: true };
  const run = () => {
    setText('');
    return trial.post<{ choices: { text: string }[] }>('/v1/completions', body, ({ choices }) =>
      setText((earlier) => earlier + (choices[0]?.text ?? '')),
    );
  };
  const snippets = {
    curl: curlJson('/v1/completions', body),
    typescript: typescriptFetch('/v1/completions', body),
    python: openAiPython('completions', name, request, 'text'),
  };
  return (
    <TrialLayout trial={trial} onRun={run} snippets={snippets} result={text && <p class="prose">{text}</p>}>
      <TextField label="Prompt" rows={5} value={prompt} onChange={setPrompt} />
      {fields}
    </TrialLayout>
  );
}

function describeChat(name: string, request: { model_version: string | undefined }): Snippets {
  return {
    curl: curlJson('/v1/chat/completions', { model: name, ...request, stream: true }),
    typescript: typescript([
      `const chunks = client.chat(${JSON.stringify(name)}, ${literal({ ...request, stream: true }, 'typescript')});`,
      'for await (const { choices } of chunks) process.stdout.write(choices[0]?.delta.content ?? "");',
    ]),
    python: openAiPython('chat.completions', name, request, 'delta.content'),
  };
}

/** `piece` is where a choice of a chunk has its text. */
function openAiPython(
  api: string,
  model: string,
  { model_version, ...request }: { model_version: string | undefined },
  piece: string,
): string {
  const named = Object.entries({
    model,
    ...request,
    stream: true,
    ...(model_version && { extra_body: { model_version } }),
  });
  return python(['from openai import OpenAI'], (key = '"unused"') => [
    `client = OpenAI(base_url=${JSON.stringify(`${API_ROOT}/v1`)}, api_key=${key})`,
    `chunks = client.${api}.create(`,
    ...named.map(([name, value]) => `    ${name}=${literal(value, 'python')},`),
    ')',
    'for chunk in chunks:',
    `    print(chunk.choices[0].${piece} or "", end="", flush=True)`,
  ]);
}
