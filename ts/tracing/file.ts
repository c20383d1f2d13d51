/** Traces in Triton's JSON file, which here is whole after every write. */

import { open } from 'node:fs/promises';
import type { TraceRecord } from '../native/addon.js';
import { type Sink, timestamps } from './exporter.js';

const FORMAT_VERSION = 1;
const END = '\n]\n';

/** `frequency` says how many traces each numbered file takes, or 0 for `path` itself to take them all. */
export function fileSink(path: string, frequency: () => number): Sink {
  const main = new TraceFile(path);
  let [numbered, files, id] = [undefined as TraceFile | undefined, 0, 0];
  return async (traces) => {
    while (traces.length > 0) {
      const limit = frequency();
      if (limit > 0 && (!numbered || numbered.count >= limit)) numbered = new TraceFile(`${path}.${files++}`);
      const file = limit > 0 && numbered ? numbered : main;
      await file.append(traces.splice(0, limit > 0 ? limit - file.count : traces.length).map((t) => print(t, ++id)));
    }
  };
}

class TraceFile {
  count = 0;
  readonly #path: string;
  /** Where the closing bracket's line starts. */
  #end = 0;

  constructor(path: string) {
    this.#path = path;
  }

  async append(entries: string[]): Promise<void> {
    const text = `${this.count === 0 ? '[' : ','}\n${entries.join(',\n')}`;
    const file = await open(this.#path, this.count === 0 ? 'w' : 'r+');
    await file.write(text + END, this.#end).finally(() => file.close());
    this.#end += Buffer.byteLength(text);
    this.count += entries.length;
  }
}

/** By hand, since the times need all 64 bits. */
function print(trace: TraceRecord, id: number): string {
  const name = `"model_name":${JSON.stringify(trace.modelName)},"model_version":${trace.modelVersion}`;
  const times = timestamps(trace).map(([moment, ns]) => `{"name":"${moment}","ns":${ns}}`);
  const request = `"request_id":${JSON.stringify(trace.requestId)},"format_version":${FORMAT_VERSION}`;
  return `{"id":${id},${name},${request}},\n{"id":${id},"timestamps":[${times}]}`;
}
