/** Parses Triton's spellings of a boolean, in flags and model parameters alike. Undefined for any other text. */
export function parseBoolean(text: string): boolean | undefined {
  return /^(true|on|1)$/i.test(text) || (/^(false|off|0)$/i.test(text) ? false : undefined);
}
