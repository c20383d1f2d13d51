/** The forms for embedding and for reranking. */

import { useState } from 'preact/hooks';
import { ScoreList } from './findings.js';
import { curlJson, literal, pythonPost, typescript } from './snippets.js';
import { type FormProps, linesOf, TextField, TrialLayout, useTrial } from './trial.js';

const QUERY = 'How do I reset my password?';
const DOCUMENTS = [
  'Our offices are closed on public holidays.',
  'To choose a new password, open Settings and select Security.',
  'Passwords must have twelve characters or more.',
].join('\n');

/** How many of a vector's values are shown. */
const LEADING_VALUES = 6;

export function EmbedForm({ name, version }: FormProps) {
  const trial = useTrial();
  const [text, setText] = useState(`${QUERY}\n${DOCUMENTS}`);
  const [embedded, setEmbedded] = useState<{ text: string; vector: number[] }[]>([]);
  const input = linesOf(text);
  const body = { model: name, model_version: version, input };
  const run = async () => {
    const reply = await trial.post<{ data: { embedding: number[] }[] }>('/v1/embeddings', body);
    setEmbedded(reply?.data.map(({ embedding }, at) => ({ text: input[at] ?? '', vector: embedding })) ?? []);
  };
  const values = [name, input, ...(version ? [{ version }] : [])].map((it) => literal(it, 'typescript'));
  const snippets = {
    curl: curlJson('/v1/embeddings', body),
    typescript: typescript([
      `const { embeddings } = await client.embed(${values.join(', ')});`,
      'console.log(embeddings);',
    ]),
    python: pythonPost('/v1/embeddings', { json: body }),
  };
  const [first] = embedded;
  const result = first && (
    <>
      <p>Each text has {first.vector.length} dimensions. The figures are their cosine similarities to the first.</p>
      <ScoreList
        items={embedded.map(({ text, vector }) => ({
          label: text,
          score: cosine(first.vector, vector),
          note: `[${vector
            .slice(0, LEADING_VALUES)
            .map((value) => value.toFixed(3))
            .join(', ')}, …]`,
        }))}
      />
    </>
  );
  return (
    <TrialLayout trial={trial} onRun={run} snippets={snippets} result={result}>
      <TextField label="Texts, one on each line" rows={7} value={text} onChange={setText} />
    </TrialLayout>
  );
}

export function RerankForm({ name, version }: FormProps) {
  const trial = useTrial();
  const [query, setQuery] = useState(QUERY);
  const [text, setText] = useState(DOCUMENTS);
  const [ranked, setRanked] = useState<{ label: string; score: number }[]>();
  const documents = linesOf(text);
  const body = { model: name, model_version: version, query, documents };
  const run = async () => {
    const reply = await trial.post<{ results: { index: number; relevance_score: number }[] }>('/v2/rerank', body);
    setRanked(
      reply?.results.map(({ index, relevance_score }) => ({ label: documents[index] ?? '', score: relevance_score })),
    );
  };
  const values = [name, query, documents, ...(version ? [{ version }] : [])].map((it) => literal(it, 'typescript'));
  const snippets = {
    curl: curlJson('/v2/rerank', body),
    typescript: typescript([`const { results } = await client.rerank(${values.join(', ')});`, 'console.log(results);']),
    python: pythonPost('/v2/rerank', { json: body }),
  };
  return (
    <TrialLayout trial={trial} onRun={run} snippets={snippets} result={ranked && <ScoreList items={ranked} />}>
      <TextField label="Query" rows={2} value={query} onChange={setQuery} />
      <TextField label="Documents, one on each line" rows={7} value={text} onChange={setText} />
    </TrialLayout>
  );
}

function cosine(a: readonly number[], b: readonly number[]): number {
  const dot = (x: readonly number[], y: readonly number[]) =>
    x.reduce((sum, value, at) => sum + value * (y[at] ?? 0), 0);
  return dot(a, b) / (Math.sqrt(dot(a, a) * dot(b, b)) || 1);
}
