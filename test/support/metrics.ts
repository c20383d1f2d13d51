/** Gives a function that sums the samples with a name and some labels, or gives undefined if there is none. */
export async function scrape(url: string) {
  const text = await (await fetch(url)).text();
  const samples = [...text.matchAll(/^(\w+)(?:\{(.*)\})? (\S+)$/gm)];
  const value = (name: string, labels: Record<string, string> = {}) => {
    const wanted = Object.entries(labels).map(([key, label]) => `${key}=${JSON.stringify(label)}`);
    const found = samples.filter((sample) => sample[1] === name && wanted.every((pair) => sample[2]?.includes(pair)));
    return found.length > 0 ? found.reduce((sum, sample) => sum + Number(sample[3]), 0) : undefined;
  };
  return Object.assign(value, { text });
}

/** For `expect.poll`: how many requests wait in queues. */
export function pending(url: string) {
  return async () => (await scrape(url))('nv_inference_pending_request_count');
}
