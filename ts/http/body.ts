import { invalid, messageOf } from '../errors.js';
import { isRecord, show } from '../rules.js';
import { expand, requestCoding } from './compression.js';
import type { HttpRequest } from './messages.js';
import { tooLarge } from './reply.js';

/** The body of a call other than inference. */
export async function readBytes(request: HttpRequest, limit: number): Promise<Buffer> {
  const coding = requestCoding(request.headers['content-encoding']);
  const sent = await collect(request, limit);
  const bytes = coding ? await expand(sent, coding, limit) : sent;
  if (bytes === 'too large') throw tooLarge('the decompressed body', limit);
  return bytes;
}

/** The same as JSON, which is `{}` if there is none. */
export async function readObject(request: HttpRequest, limit: number): Promise<Record<string, unknown>> {
  const bytes = await readBytes(request, limit);
  let body: unknown;
  try {
    body = JSON.parse(new TextDecoder().decode(bytes).trim() || '{}');
  } catch (error) {
    throw invalid(`the body is not JSON: ${messageOf(error)}`);
  }
  if (isRecord(body)) return body;
  throw invalid(`the body must be a JSON object, got ${show(body)}`);
}

/** Past the limit it goes on reading, and keeps nothing, so that the refusal can be delivered. */
function collect(request: HttpRequest, limit: number): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    let [chunks, size] = [[] as Buffer[], 0];
    request.on('data', (chunk: Buffer) => {
      size += chunk.length;
      if (size <= limit) return void chunks.push(Buffer.from(chunk));
      chunks = [];
      reject(tooLarge('the body', limit));
    });
    request.on('end', () => resolve(Buffer.concat(chunks)));
    request.on('error', () => reject(invalid('the connection closed before the body ended')));
  });
}
