/** What the steps for entities, answers and detection write as JSON. */

/** An entity or an answer, as transformers and the built-in steps both give it. */
export interface TextSpan {
  entity_group?: string;
  score: number;
  start: number;
  end: number;
}

export interface Detection {
  label: string;
  score: number;
  box: Record<'xmin' | 'ymin' | 'xmax' | 'ymax', number>;
}

/** Something that a model has found in a text or an image. */
export type Finding = TextSpan | Detection;

/** Each box counts as one pixel wider and taller, so that two equal boxes overlap fully even if they are empty. */
export function intersectionOverUnion(a: Detection['box'], b: Detection['box']): number {
  const area = ({ xmin, ymin, xmax, ymax }: Detection['box']) =>
    Math.max(xmax - xmin + 1, 0) * Math.max(ymax - ymin + 1, 0);
  const shared = area({
    xmin: Math.max(a.xmin, b.xmin),
    ymin: Math.max(a.ymin, b.ymin),
    xmax: Math.min(a.xmax, b.xmax),
    ymax: Math.min(a.ymax, b.ymax),
  });
  return shared / (area(a) + area(b) - shared);
}
