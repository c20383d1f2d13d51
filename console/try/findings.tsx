/** Shows what the built-in steps answer: labels, boxes in an image, and spans in a text. */

import { useState } from 'preact/hooks';
import { isRecord } from '../../ts/base/rules.js';
import type { Detection, TextSpan } from '../../ts/protocol/findings.js';
import { Bar } from '../components/basics.js';

export interface Scored {
  label: string;
  score: number;
  note?: string;
}

/** A reply of `generate`, with what was sent for it. */
export interface Answer {
  reply: Record<string, unknown>;
  /** The text that spans count in. */
  text: string;
  /** The URL of the image that was sent. */
  image: string | undefined;
}

export function ScoreList({ items }: { items: readonly Scored[] }) {
  const scores = items.map(({ score }) => score);
  // Logits have no fixed range, so their bars span what there is.
  const [least, most] = [Math.min(0, ...scores), Math.max(1, ...scores)];
  return (
    <ol class="scores" aria-label="Scores">
      {items.map(({ label, score, note }, at) => (
        <li key={at}>
          <span>
            {label} {note && <span class="subline mono">{note}</span>}
          </span>
          <span class="number">{score.toFixed(3)}</span>
          <Bar share={(score - least) / (most - least)} />
        </li>
      ))}
    </ol>
  );
}

/** Undefined for a reply that has none of these. A user's model may give the names other meanings, so forms are checked. */
export function showFindings({ reply, text, image }: Answer) {
  const detections = listOf<Detection>(reply.detections, (it) => isRecord(it.box) && typeof it.label === 'string');
  if (detections && image) return <Boxes image={image} detections={detections} />;
  const spans = listOf<TextSpan>(reply.entities ?? reply.answers, (it) => typeof it.start === 'number');
  if (spans) return <Spans text={text} spans={spans} />;
  const [labels = [], scores = []] = [reply.label, reply.score].map((value) => [value ?? []].flat());
  if (labels.length === 0 || labels.length !== scores.length || scores.some((it) => typeof it !== 'number'))
    return undefined;
  return <ScoreList items={labels.map((label, at) => ({ label: String(label), score: scores[at] as number }))} />;
}

function listOf<Item>(value: unknown, fits: (item: Record<string, unknown>) => boolean): Item[] | undefined {
  const isItem = (item: unknown) => isRecord(item) && typeof item.score === 'number' && fits(item);
  return Array.isArray(value) && value.every(isItem) ? value : undefined;
}

function Boxes({ image, detections }: { image: string; detections: readonly Detection[] }) {
  const [size, setSize] = useState({ width: 1, height: 1 });
  const percent = (pixels: number, side: 'width' | 'height') => `${(100 * pixels) / size[side]}%`;
  return (
    <>
      <div class="boxes">
        <img
          src={image}
          alt="What was sent"
          onLoad={({ currentTarget: it }) => setSize({ width: it.naturalWidth, height: it.naturalHeight })}
        />
        {detections.map(({ label, box: { xmin, ymin, xmax, ymax } }, at) => (
          <span
            key={at}
            class="box"
            style={{
              left: percent(xmin, 'width'),
              top: percent(ymin, 'height'),
              width: percent(xmax - xmin, 'width'),
              height: percent(ymax - ymin, 'height'),
            }}
          >
            {/* Inside a small box the label would hide it, and above the top edge it would be cut off. */}
            <span class={ymin > size.height / 12 ? 'above' : undefined}>{label}</span>
          </span>
        ))}
      </div>
      {detections.length > 0 ? <ScoreList items={detections} /> : <p>Nothing was found.</p>}
    </>
  );
}

function Spans({ text, spans }: { text: string; spans: readonly TextSpan[] }) {
  // Offsets count code points, as Python's do.
  const characters = [...text];
  const slice = (start: number, end?: number) => characters.slice(start, end).join('');
  // Where spans overlap, as answers may, the earlier in the list is the better one.
  const marked = spans
    .filter((span, at) => spans.slice(0, at).every(({ start, end }) => span.end <= start || span.start >= end))
    .sort((a, b) => a.start - b.start);
  return (
    <>
      <p class="prose">
        {marked.flatMap(({ start, end, entity_group }, at) => [
          slice(marked[at - 1]?.end ?? 0, start),
          <mark key={at}>
            {slice(start, end)}
            {entity_group && <small>{entity_group}</small>}
          </mark>,
        ])}
        {slice(marked.at(-1)?.end ?? 0)}
      </p>
      {spans.length > 0 ? (
        <ScoreList
          items={spans.map(({ start, end, score, entity_group }) => ({
            label: slice(start, end),
            score,
            note: entity_group,
          }))}
        />
      ) : (
        <p>Nothing was found.</p>
      )}
    </>
  );
}
