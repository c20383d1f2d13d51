import { createServer, type IncomingHttpHeaders, request as send } from 'node:http';
import { buffer } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';
import { listen } from './store.js';

export interface Exchange {
  /** The request's path, decoded and without the query. */
  path: string;
  isListing: boolean;
  request: IncomingHttpHeaders;
  status: number;
  headers: IncomingHttpHeaders;
  body: Buffer;
  /** Drops the connection after this many bytes of the body. */
  cutAt?: number;
}

/** Starts a proxy between Nereid and a store on loopback, for the length of the test. */
export async function startProxy(storePort: number) {
  const server = createServer((request, response) => {
    const { url = '', method, headers } = request;
    const forwarded = send({ host: '127.0.0.1', port: storePort, path: url, method, headers }, async (answer) => {
      const exchange: Exchange = {
        path: decodeURIComponent(url.split('?')[0]),
        isListing: /list-type=2|comp=list/.test(url),
        request: headers,
        status: answer.statusCode,
        headers: answer.headers,
        body: await buffer(answer).catch(() => Buffer.alloc(0)),
      };
      proxy.seen.push(exchange);
      await proxy.onResponse(exchange);
      const { status, body, cutAt } = exchange;
      const { 'transfer-encoding': _, ...kept } = exchange.headers;
      response.writeHead(status, { ...kept, 'content-length': body.length });
      if (cutAt === undefined) response.end(body);
      else response.write(body.subarray(0, cutAt), () => response.socket?.end());
    });
    request.pipe(forwarded.on('error', () => response.destroy()));
  });
  const proxy = {
    port: await listen(server),
    seen: [] as Exchange[],
    /** A hook that may change the store's response, or delay it. */
    onResponse: (_: Exchange): unknown => undefined,
    /** The paths of the objects that were asked for since the last call. */
    takeDownloads: () => proxy.seen.splice(0).flatMap(({ isListing, path }) => (isListing ? [] : [path])),
    goDown: () => server.close().closeAllConnections(),
    comeBack: () => void server.listen(proxy.port, '127.0.0.1'),
  };
  onTestFinished(proxy.goDown);
  return proxy;
}
