/** Writes traces in Triton's JSON file format. The file is valid JSON after every write. */

import { constants, type FileHandle, open } from 'node:fs/promises';
import { explainFullDisk } from '../../base/full-disk.js';
import type { SpanRecord, TraceRecord } from '../../native/addon.js';
import { ownRun, type TraceSink, timestamps } from './exporter.js';

const FORMAT_VERSION = 1;
const END = '\n]\n';

/** A sink that writes to files. `frequency` gives the traces in each numbered file, or 0 to write them all to `path`. */
export function fileSink(path: string, frequency: () => number): TraceSink {
  const main = new TraceFileWriter(path);
  let numbered: TraceFileWriter | undefined;
  let files = 0;
  let nextId = 1;
  const printNext = (trace: TraceRecord) => {
    nextId += trace.spans.length;
    return print(trace, nextId - trace.spans.length);
  };
  return async (traces) => {
    while (traces.length > 0) {
      const limit = frequency();
      if (limit > 0 && (!numbered || numbered.count >= limit)) numbered = new TraceFileWriter(`${path}.${files++}`);
      const file = limit > 0 && numbered ? numbered : main;
      await file.append(traces.splice(0, limit > 0 ? limit - file.count : traces.length).map(printNext));
    }
  };
}

class TraceFileWriter {
  count = 0;
  readonly #path: string;
  /** The offset of the line with the closing bracket, where the next traces are written. */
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
    // Start again if the file was rotated or truncated.
    if (stats.size < this.#end) this.#end = 0;
    if (this.#end === 0 && stats.isFile()) await file.truncate();
    const text = `${this.#end === 0 ? '[' : ','}\n${entries.join(',\n')}`;
    try {
      await writeAt(file, this.#end, text + END);
    } catch (error) {
      // Restore the file's old ending, which needs no new disk space.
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

/** Writes all of `text`. It loops, since a disk that fills accepts part of one write and fails only the next. */
async function writeAt(file: FileHandle, position: number, text: string): Promise<void> {
  const bytes = Buffer.from(text);
  for (let done = 0; done < bytes.length; )
    done += (await file.write(bytes, done, bytes.length - done, position + done)).bytesWritten;
}

/** A trace as JSON, written by hand since the timestamps need all 64 bits. Its spans take the ids from `firstId` on. */
function print(trace: TraceRecord, firstId: number): string {
  const callId = trace.callId && `,"x_request_id":${JSON.stringify(trace.callId)}`;
  const request = `"request_id":${JSON.stringify(trace.requestId)}${callId},"format_version":${FORMAT_VERSION}`;
  const printSpan = (span: SpanRecord, position: number) => {
    const id = firstId + position;
    const name = `"model_name":${JSON.stringify(span.modelName)},"model_version":${span.modelVersion ?? -1}`;
    const parent = span.parent === undefined ? '' : `,"parent_id":${firstId + span.parent}`;
    const times = timestamps(span, ownRun(trace, position)).map(([moment, ns]) => `{"name":"${moment}","ns":${ns}}`);
    return `{"id":${id},${name},${request}${parent}},\n{"id":${id},"timestamps":[${times}]}`;
  };
  return trace.spans.map(printSpan).join(',\n');
}
