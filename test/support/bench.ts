import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { BenchResults } from '../../ts/tools/bench/results.js';
import { listenWith } from './peers.js';
import { launch, NEREID } from './process.js';
import { type Files, folder } from './repository.js';

/** Runs `nereid bench` briefly, in a folder that holds `files`. */
export async function bench(args: string[], files: Files = {}) {
  const cwd = folder(files);
  const levels = args.some((arg) => /^--(rate|concurrency)/.test(arg)) ? [] : ['--concurrency=2'];
  const command = [...NEREID, 'bench', '--duration=0.05', '--json=out.json', '--html=out.html', ...levels, ...args];
  const ended = await launch(command, { cwd }).ended;
  const read = (name: string) => (existsSync(join(cwd, name)) ? readFileSync(join(cwd, name), 'utf8') : 'null');
  return { ...ended, cwd, results: JSON.parse(read('out.json')) as BenchResults, html: read('out.html') };
}

type Answer = [status: number, body: unknown] | undefined;

/** A server with only the routes that the v2 protocol requires. It never answers if `answer` gives nothing. */
export async function plainServer(inputs: object[], answer = (_count: number): Answer => [200, { outputs: [] }]) {
  const requests: { path: string; headers: object; body: { inputs: { data: unknown[] }[] } }[] = [];
  const url = await listenWith(async (request, response) => {
    const { url: path = '', headers } = request;
    const reply = (status: number, body: unknown) => void response.writeHead(status).end(JSON.stringify(body));
    if (path === '/v2') return reply(200, { name: 'plain', version: '1', extensions: [] });
    if (/^\/v2\/models\/[^/]+$/.test(path)) return reply(200, { platform: '', inputs });
    if (!path.endsWith('/infer')) return reply(404, { detail: 'Not Found' });
    requests.push({ path, headers, body: JSON.parse(Buffer.concat(await request.toArray()).toString()) });
    const answered = answer(requests.length);
    if (answered) reply(...answered);
  });
  return { url, requests };
}
