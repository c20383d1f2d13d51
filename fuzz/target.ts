/** What must hold of related parsers, whatever their input. */

import { NereidError } from '../ts/base/errors.js';

/** The message of a refusal, or undefined if the input was accepted. */
export type Refusal = string | undefined;

export interface Parser {
  /** Inputs that it accepts. */
  seeds: (string | Buffer)[];
  /** Pieces of its syntax that the seeds lack. */
  tokens?: string[];
  /** As much as a stranger can send it, where that is more than a person would write. */
  maxLength?: number;
  /** Throws on an input for which something does not hold. */
  check(input: Buffer): Refusal | Promise<Refusal>;
}

export interface Target {
  parsers: Record<string, Parser>;
  close?(): Promise<void>;
}

/** `folder` is empty, and is removed afterwards. */
export type OpenTarget = (folder: string) => Target | Promise<Target>;

/** Runs a parser, which may throw only our own error. */
export async function refusalOf(run: () => unknown): Promise<Refusal> {
  try {
    await run();
    return undefined;
  } catch (error) {
    if (error instanceof NereidError) return error.message;
    throw error;
  }
}

/** Asks another parser, whose refusal only means that it has no opinion. */
export function opinion<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}
