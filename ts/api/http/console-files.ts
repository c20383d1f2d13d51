/** Serves the console's page and scripts. They hold nothing of the server's, so they need no key. */

import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { PACKAGE_ROOT } from '../../base/package.js';
import type { HttpRequest, HttpResponse } from './messages.js';

const FOLDER = join(PACKAGE_ROOT, 'dist/console');

/** Each file's name and type, by its path. */
const FILES = new Map([
  ['/console/', { name: 'index.html', type: 'text/html; charset=utf-8' }],
  ['/console/main.js', { name: 'main.js', type: 'text/javascript; charset=utf-8' }],
  ['/console/main.css', { name: 'main.css', type: 'text/css; charset=utf-8' }],
  ['/console/icon.svg', { name: 'icon.svg', type: 'image/svg+xml' }],
]);

const HEADERS = {
  // No other page may frame the console, or it could trick a viewer into unloading a model.
  'Content-Security-Policy':
    "default-src 'self'; img-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
  'X-Content-Type-Options': 'nosniff',
  'Cache-Control': 'no-cache',
};

export function isConsolePath(path: string): boolean {
  return path === '/console' || FILES.has(path);
}

/** Whether a person has typed the server's address into a browser. Of other clients, only Java's asks for HTML. */
export function isBrowserAtRoot(path: string, { headers }: HttpRequest): boolean {
  return path === '/' && Boolean(headers.accept?.startsWith('text/html')) && !headers['user-agent']?.startsWith('Java');
}

/** Sends the file at `path`, or redirects to the page. The location is relative, since a proxy may add a prefix. */
export async function sendConsoleFile(response: HttpResponse, path: string): Promise<void> {
  const file = FILES.get(path);
  if (!file) return response.writeHead(302, { Location: 'console/', Vary: 'Accept', 'Content-Length': 0 }).end();
  const bytes = await readFile(join(FOLDER, file.name));
  response.writeHead(200, { ...HEADERS, 'Content-Type': file.type, 'Content-Length': bytes.length }).end(bytes);
}
