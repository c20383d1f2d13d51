/** The shape to send for each input, where a model leaves sizes free. */

import { invalid } from '../../base/errors.js';
import { elementCount } from './sample.js';
import type { Subject, SubjectInput } from './subject.js';

export interface ShapeOptions {
  /** From `--shape`, by input, with or without the batch axis. Under `''`, for every input that it fits. */
  shapes: ReadonlyMap<string, number[]>;
  batchSize: number | undefined;
}

const DEFAULT_TOKENS = 128;

export function isBatched({ hasBatchAxis }: Subject, { isShape }: SubjectInput): boolean {
  return hasBatchAxis && !isShape;
}

/** As the model declares it, without the batch axis. */
export function rowShape(subject: Subject, input: SubjectInput): number[] {
  return input.shape.slice(Number(isBatched(subject, input)));
}

export function fits(shape: readonly number[], declared: readonly number[]): boolean {
  return shape.length === declared.length && declared.every((size, axis) => size === -1 || size === shape[axis]);
}

/** A row's shape with the batch axis before it, if the input has one. */
export function withRows(subject: Subject, input: SubjectInput, row: number[], batchSize = 1): number[] {
  return isBatched(subject, input) ? [batchSize, ...row] : row;
}

/** The whole shape that the model or the flags settle, if they do. */
export function settledShape(subject: Subject, input: SubjectInput, options: ShapeOptions): number[] | undefined {
  const row = rowShape(subject, input);
  const complete = (given: number[] | undefined) => {
    if (given && fits(given, row)) return withRows(subject, input, given, options.batchSize);
    return given && fits(given, input.shape) ? given : undefined;
  };
  const own = options.shapes.get(input.name);
  if (own && !complete(own))
    throw invalid(
      `--shape gives input '${input.name}' the shape [${own}], but it takes [${row}], where -1 is any size`,
    );
  // A mask is as long as its tokens.
  const twin = subject.inputs.find(({ name, shape }) => options.shapes.has(name) && `${shape}` === `${input.shape}`);
  const given = [
    own,
    twin && options.shapes.get(twin.name),
    options.shapes.get(''),
    row.includes(-1) ? undefined : row,
  ];
  return given.map(complete).find(Boolean);
}

/** Only for text and tokens. Any other guess would time work that no caller asks for. */
export function guessRowShape(subject: Subject, input: SubjectInput): number[] {
  const row = rowShape(subject, input);
  const isTokens = row.length === 1 && (/^INT(32|64)$/.test(input.datatype) || /mask/i.test(input.name));
  if (input.datatype === 'BYTES') return row.map(Math.abs);
  if (isTokens) return [DEFAULT_TOKENS];
  throw missingShape(input.name, row);
}

/** The shape that `count` elements fill, if only one size is free. */
export function inferRowShape(subject: Subject, input: SubjectInput, count: number): number[] {
  const row = rowShape(subject, input);
  if (row.filter((size) => size === -1).length > 1) throw missingShape(input.name, row);
  return row.map((size) => (size === -1 ? Math.ceil(count / elementCount(row)) : size));
}

function missingShape(name: string, row: readonly number[]): Error {
  const example = row.map((size) => (size === -1 ? 'SIZE' : size));
  return invalid(`input '${name}' has the shape [${row}], where -1 is any size; pass --shape=${name}:${example}`);
}
