/** Chooses the shape to send for each input, where a model has variable sizes. */

import { invalid } from '../../base/errors.js';
import { elementCount } from '../../protocol/sample-values.js';
import type { BenchModelInfo, ModelInputInfo } from './model.js';

export interface InputShapeOptions {
  /**
   * The shapes of `--shape` by input name, with or without the batch axis.
   * The one under `''` is for every input that it fits.
   */
  shapes: ReadonlyMap<string, number[]>;
  batchSize: number | undefined;
}

const DEFAULT_TOKENS = 128;

export function isBatched({ hasBatchAxis }: BenchModelInfo, { isShape }: ModelInputInfo): boolean {
  return hasBatchAxis && !isShape;
}

/** An input's declared shape, without the batch axis. */
export function rowShape(subject: BenchModelInfo, input: ModelInputInfo): number[] {
  return input.shape.slice(Number(isBatched(subject, input)));
}

export function fits(shape: readonly number[], declared: readonly number[]): boolean {
  return shape.length === declared.length && declared.every((size, axis) => size === -1 || size === shape[axis]);
}

/** A row's shape with the batch axis before it, if the input has one. */
export function withRows(subject: BenchModelInfo, input: ModelInputInfo, row: number[], batchSize = 1): number[] {
  return isBatched(subject, input) ? [batchSize, ...row] : row;
}

/** An input's whole shape, if the model or the flags determine it. */
export function knownShape(
  subject: BenchModelInfo,
  input: ModelInputInfo,
  options: InputShapeOptions,
): number[] | undefined {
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
  // An input follows the `--shape` of another with the same declared shape, as a mask does its tokens.
  const sameShaped = subject.inputs.find(
    ({ name, shape }) => options.shapes.has(name) && `${shape}` === `${input.shape}`,
  );
  const given = [
    own,
    sameShaped && options.shapes.get(sameShaped.name),
    options.shapes.get(''),
    row.includes(-1) ? undefined : row,
  ];
  return given.map(complete).find(Boolean);
}

/**
 * Guesses a row's shape for text and token inputs, and throws for others, where a guess would time unrealistic work.
 */
export function guessRowShape(subject: BenchModelInfo, input: ModelInputInfo): number[] {
  const row = rowShape(subject, input);
  const isTokens = row.length === 1 && (/^INT(32|64)$/.test(input.datatype) || /mask/i.test(input.name));
  if (input.datatype === 'BYTES') return row.map(Math.abs);
  if (isTokens) return [DEFAULT_TOKENS];
  throw missingShape(input.name, row);
}

/** The shape that `count` elements fill, if only one size is free. */
export function inferRowShape(subject: BenchModelInfo, input: ModelInputInfo, count: number): number[] {
  const row = rowShape(subject, input);
  if (row.filter((size) => size === -1).length > 1) throw missingShape(input.name, row);
  return row.map((size) => (size === -1 ? Math.ceil(count / elementCount(row)) : size));
}

function missingShape(name: string, row: readonly number[]): Error {
  const example = row.map((size) => (size === -1 ? 'SIZE' : size));
  return invalid(`input '${name}' has the shape [${row}], where -1 is any size; pass --shape=${name}:${example}`);
}
