const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"?|-?(?:\d[\d.eE+-]*|Infinity)|NaN/g;

/** As `JSON.parse`, but what that would round or refuse comes as a string: long integers, `NaN` and `Infinity`. */
export function parseLossless(json: string): unknown {
  const isLossy = (token: string) =>
    /^-?\d+$/.test(token) ? !Number.isSafeInteger(Number(token)) : /^-?[NI]/.test(token);
  return JSON.parse(json.replaceAll(STRING_OR_NUMBER, (token) => (isLossy(token) ? `"${token}"` : token)));
}
