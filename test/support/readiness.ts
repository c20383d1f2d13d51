/** Collects the reasons that model `m` gives for not being ready, until `call` ends and the model is ready again. */
export async function readinessDuring(get, call: Promise<unknown>): Promise<string> {
  let hasEnded = false;
  void call.finally(() => (hasEnded = true));
  const reasons = new Set<string>();
  while (!hasEnded) {
    reasons.add((await get('/v2/models/m/ready')).error);
    await new Promise((resolve) => setTimeout(resolve, 50));
  }
  return [...reasons].join('\n');
}
