const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"?|-?(?:\d[\d.eE+-]*|Infinity)|NaN/g;

/** Like `JSON.parse`, but long integers, `NaN` and `Infinity` become strings instead of being rounded or rejected. */
export function parseLossless(json: string): unknown {
  const isLossy = (token: string) =>
    /^-?\d+$/.test(token) ? !Number.isSafeInteger(Number(token)) : /^-?[NI]/.test(token);
  return JSON.parse(json.replaceAll(STRING_OR_NUMBER, (token) => (isLossy(token) ? `"${token}"` : token)));
}
