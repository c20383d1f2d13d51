import { invalid, messageOf } from '../../base/errors.js';
import { isRecord, show } from '../../base/rules.js';
import type { Engine } from '../../native/engine.js';
import type { RequestBodyLimiter } from './body-meter.js';
import { decompress, requestCoding } from './compression.js';
import type { HttpRequest } from './messages.js';

/** Reads a request's whole body, and decompresses it. */
export async function readBytes(request: HttpRequest, meter: RequestBodyLimiter, engine: Engine): Promise<Buffer> {
  const coding = requestCoding(request.headers['content-encoding']);
  meter.declare(Number(request.headers['content-length'] ?? 0));
  const sent = await collect(request, meter);
  meter.endSending();
  return coding ? decompress(sent, coding, meter, engine) : sent;
}

/** Reads a request's body as a JSON object. An empty body is `{}`. */
export async function readObject(
  request: HttpRequest,
  meter: RequestBodyLimiter,
  engine: Engine,
): Promise<Record<string, unknown>> {
  const bytes = await readBytes(request, meter, engine);
  engine.requests.checkJson(bytes);
  let body: unknown;
  try {
    body = JSON.parse(new TextDecoder().decode(bytes).trim() || '{}');
  } catch (error) {
    throw invalid(`the body is not JSON: ${messageOf(error)}`);
  }
  if (isRecord(body)) return body;
  throw invalid(`the body must be a JSON object, got ${show(body)}`);
}

/** Collects a body's chunks. After an error it reads on and discards them, so that the error can be delivered. */
function collect(request: HttpRequest, meter: RequestBodyLimiter): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    let chunks: Buffer[] | undefined = [];
    const refuse = (error: unknown) => {
      chunks = undefined;
      reject(error);
    };
    meter.onRevoked = refuse;
    request.on('data', (chunk: Buffer) => {
      if (!chunks) return;
      try {
        meter.addSent(chunk.length);
        chunks.push(Buffer.from(chunk));
      } catch (error) {
        refuse(error);
      }
    });
    request.on('end', () => resolve(Buffer.concat(chunks?.splice(0) ?? [])));
    request.on('error', () => reject(invalid('the connection closed before the body ended')));
  });
}
