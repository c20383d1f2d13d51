import { once } from 'node:events';
import { createServer, type RequestListener } from 'node:http';
import { onTestFinished } from 'vitest';

/** A loopback HTTP server for the length of the test. Gives its URL. */
export async function listenWith(handler: RequestListener): Promise<string> {
  const server = createServer(handler).listen(0, '127.0.0.1');
  onTestFinished(() => void server.close().closeAllConnections());
  await once(server, 'listening');
  return `http://127.0.0.1:${server.address().port}`;
}

/** Takes OTLP over HTTP, and keeps the bodies. `answers` are given in turn, and then plain successes. */
export async function collector(...answers: { status?: number; headers?: Record<string, string>; body?: object }[]) {
  const bodies: string[] = [];
  const url = await listenWith(async (request, response) => {
    bodies.push(Buffer.concat(await request.toArray()).toString());
    const { status = 200, headers, body = {} } = answers.shift() ?? {};
    response.writeHead(status, headers).end(JSON.stringify(body));
  });
  const spans = () => bodies.flatMap((body) => JSON.parse(body).resourceSpans[0].scopeSpans[0].spans);
  return { url: `${url}/v1/traces`, bodies, spans };
}
