/** Traces in Triton's JSON file, which here is whole after every write. */

import { constants, type FileHandle, open } from 'node:fs/promises';
import { explainFullDisk } from '../../base/full-disk.js';
import type { TraceRecord } from '../../native/addon.js';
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
    try {
      const file = await open(this.#path, constants.O_WRONLY | constants.O_CREAT);
      await this.#appendTo(file, entries).finally(() => file.close());
    } catch (error) {
      throw explainFullDisk(error, this.#path, 'name another file in --trace-config');
    }
  }

  async #appendTo(file: FileHandle, entries: string[]): Promise<void> {
    const stats = await file.stat();
    // It starts anew if it was moved away or emptied, as is done to make room.
    if (stats.size < this.#end) this.#end = 0;
    if (this.#end === 0 && stats.isFile()) await file.truncate();
    const text = `${this.#end === 0 ? '[' : ','}\n${entries.join(',\n')}`;
    try {
      await writeAt(file, this.#end, text + END);
    } catch (error) {
      // What was there takes no new room.
      await file
        .truncate(this.#end && this.#end + END.length)
        .then(() => writeAt(file, this.#end, this.#end === 0 ? '' : END))
        .catch(() => {});
      throw error;
    }
    this.#end += Buffer.byteLength(text);
    this.count += entries.length;
  }
}

/** A disk that fills takes a part of a write, and refuses only the next. */
async function writeAt(file: FileHandle, position: number, text: string): Promise<void> {
  const bytes = Buffer.from(text);
  for (let done = 0; done < bytes.length; )
    done += (await file.write(bytes, done, bytes.length - done, position + done)).bytesWritten;
}

/** By hand, since the times need all 64 bits. */
function print(trace: TraceRecord, id: number): string {
  const name = `"model_name":${JSON.stringify(trace.modelName)},"model_version":${trace.modelVersion}`;
  const times = timestamps(trace).map(([moment, ns]) => `{"name":"${moment}","ns":${ns}}`);
  const request = `"request_id":${JSON.stringify(trace.requestId)},"format_version":${FORMAT_VERSION}`;
  return `{"id":${id},${name},${request}},\n{"id":${id},"timestamps":[${times}]}`;
}
