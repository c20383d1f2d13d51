/** Makes the entities, answers and boxes of a pipeline comparable with those of the model's own library. */

import { type Detection, type Finding, intersectionOverUnion, type TextSpan } from '../../protocol/findings.js';

/** An answer as the part that must be equal, and the numbers that must be close. */
export interface ComparableAnswer {
  /** The kinds and places of what was found. Empty for an answer that is only numbers. */
  form: string;
  values: number[];
}

export function matchFindings(
  served: Finding[],
  wanted: Finding[],
  inputs: Record<string, string>,
): Record<'served' | 'wanted', ComparableAnswer> {
  if ('image' in inputs) return matchDetections(served as Detection[], wanted as Detection[]);
  const characters = [...(inputs.context ?? inputs.text ?? '')];
  const read = (spans: TextSpan[]) => ({
    // Some tokenizers count the space before a word as part of it.
    form: spans
      .map(
        ({ entity_group = 'answer', start, end }) =>
          `${entity_group} '${characters.slice(start, end).join('').trim()}' up to ${end}`,
      )
      .join(', '),
    values: spans.map(({ score }) => score),
  });
  return { served: read(served as TextSpan[]), wanted: read(wanted as TextSpan[]) };
}

/** Pairs each of the library's boxes with the most alike of its label. The values are their scores and their overlap. */
function matchDetections(served: Detection[], wanted: Detection[]): Record<'served' | 'wanted', ComparableAnswer> {
  const closest = wanted.flatMap(({ label, score, box }) =>
    served
      .filter((other) => other.label === label)
      .map((other) => ({ ...other, overlap: intersectionOverUnion(other.box, box) }))
      .sort((a, b) => b.overlap - Math.abs(b.score - score) - (a.overlap - Math.abs(a.score - score)))
      .slice(0, 1),
  );
  const labels = (detections: Detection[]) => detections.map(({ label }) => label).join(', ');
  return {
    served: { form: labels(closest), values: closest.flatMap(({ score, overlap }) => [score, overlap]) },
    wanted: { form: labels(wanted), values: wanted.flatMap(({ score }) => [score, 1]) },
  };
}
