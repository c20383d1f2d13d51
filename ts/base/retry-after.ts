/** The milliseconds that a `Retry-After` header asks for, as seconds or as a date. 0 if it says nothing. */
export function readRetryAfter(value: string): number {
  return Math.max(0, /^\d+$/.test(value) ? Number(value) * 1000 : Date.parse(value) - Date.now() || 0);
}
