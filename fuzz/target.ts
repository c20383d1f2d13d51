/** What must hold of related parsers, whatever their input. */

import { NereidError } from '../ts/base/errors.js';

/** The message of a refusal, or undefined if the input was accepted. */
export type Refusal = string | undefined;

export interface Parser {
  /** Valid inputs, which mutation starts from. */
  seeds: (string | Buffer)[];
  /** Pieces of the parser's syntax that the seeds lack. */
  tokens?: string[];
  /** The longest input to try, for a parser to which a remote caller can send long ones. */
  maxLength?: number;
  /** Parses one input, and throws if a property of the parser does not hold. */
  check(input: Buffer): Refusal | Promise<Refusal>;
}

export interface Target {
  parsers: Record<string, Parser>;
  close?(): Promise<void>;
}

/** Sets up a fuzz target. `folder` is empty, and is removed afterwards. */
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

/** Runs a reference parser. Returns undefined if that refuses the input, which leaves nothing to compare. */
export function tryReference<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}
