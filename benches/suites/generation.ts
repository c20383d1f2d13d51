/** Text generation: streamed chats with one GGUF file, on Nereid with no settings and on llama-server. */

import { mkdir, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { createClient } from '../../ts/client/node.js';
import type { Client } from '../../ts/client/types.js';
import type { ChatMessage } from '../../ts/protocol/chat.js';
import { Command, type Launch, nereidLaunch } from '../command.js';
import { compare } from '../compare.js';
import { chatModelFile } from '../language-model.js';
import { freePorts } from '../ports.js';
import { needProc, residentBytes } from '../proc.js';
import { type Figures, median, quotients, type Row, turnsOf } from '../report.js';
import type { Run } from '../suite.js';
import { pick, type Random, seeded } from '../workload.js';

const MODEL = 'smol';
/** What Nereid chooses for this model on a CPU. llama-server is given the same. */
const SEQUENCES = 16;
const CACHE_TOKENS = 8192;

/** The pause before each turn. llama-server's threads spin for a moment after its own, which would delay the other. */
const SETTLE_MS = 1000;

const QUESTION_WORDS = 40;
const ANSWER_TOKENS = 64;
const PREFIX_WORDS = 1000;
/** The usual sampling, spelt out since the two servers' defaults differ. `ignore_eos` makes the work equal. */
const SAMPLING = { temperature: 0.7, top_k: 40, top_p: 0.95, min_p: 0, ignore_eos: true };
/** Each is one token. */
const WORDS = 'the sea ship light river stone bird wind town road night tree house rain field fire bread song'.split(
  ' ',
);

interface Server {
  name: string;
  command: Command;
  client: Client;
  /** Each server has its own source with the same seed, so that they get the same prompts. */
  below: Random;
}

export async function generation(run: Run): Promise<void> {
  needProc();
  const file = await chatModelFile(run.quantization);
  const repository = join(run.scratch, 'models');
  await mkdir(join(repository, MODEL, '1'), { recursive: true });
  await symlink(file, join(repository, MODEL, '1/model.gguf'));
  const unloaded = await start(run, '', (ports) => nereidLaunch(repository, ports, '--model-control-mode=explicit'));
  const idleMegabytes = residentBytes(unloaded.command.pid, 'VmRSS') / 1e6;
  const servers = [await start(run, 'Nereid', (ports) => nereidLaunch(repository, ports))];
  const { llamaServer } = run;
  if (llamaServer)
    servers.push(await start(run, 'llama-server', ({ http }) => llamaServerLaunch(llamaServer, file, http)));
  else run.skip('llama-server', 'pass --llama-server=PATH');

  const measure = (work: (server: Server, seconds: number) => Promise<Figures>) =>
    compare(
      servers.map((server) => ({
        name: server.name,
        measure: (seconds) => setTimeout(SETTLE_MS).then(() => work(server, seconds)),
      })),
      run,
    );
  for (const [callers, atLeast] of [
    [1, 1],
    [SEQUENCES, 1.1],
  ] as const) {
    const rows = await measure((server, seconds) => chatFor(server, callers, seconds));
    const title = `${callers} callers, ${QUESTION_WORDS} words in and ${ANSWER_TOKENS} tokens out`;
    run.show({ title, columns: ['tokensPerSecond', 'firstTokenP50Ms', 'firstTokenP99Ms', 'coresUsed'], rows });
    run.aim({
      work: `Tokens a second at ${callers}, over llama-server's`,
      turns: quotients(rows[0], rows[1], 'tokensPerSecond'),
      atLeast,
    });
    run.aim({
      work: `p99 to the first token at ${callers}, over llama-server's`,
      turns: quotients(rows[0], rows[1], 'firstTokenP99Ms'),
      atMost: 1,
    });
  }

  const rows = await measure(repeatPrefix);
  run.show({
    title: `A system prompt of ${PREFIX_WORDS} tokens`,
    columns: ['newPrefixMs', 'repeatedPrefixMs', 'prefixRatio', 'peakMegabytes'],
    rows,
  });
  run.aim({ work: 'How much sooner a repeated prefix starts', turns: turnsOf(rows[0], 'prefixRatio'), atLeast: 5 });
  run.aim({
    work: `Peak memory less the idle ${idleMegabytes.toFixed(0)} MB, over llama-server's`,
    turns: memoryRatios(rows, idleMegabytes),
    atMost: 1.1,
  });
}

function memoryRatios([ours, theirs]: Row[], idleMegabytes: number): number[] {
  const peaks = turnsOf(ours, 'peakMegabytes');
  return turnsOf(theirs, 'peakMegabytes').map((peak, round) => ((peaks[round] ?? Number.NaN) - idleMegabytes) / peak);
}

/** `--cache-ram=0` turns off its second cache of prompts, of up to 8 GB, which would flatter Nereid's memory. */
function llamaServerLaunch(program: string, file: string, port: number): Launch {
  const sizes = [`--parallel`, SEQUENCES, '--ctx-size', CACHE_TOKENS, '--kv-unified', '--cache-ram', 0];
  return {
    command: [program, '--model', file, '--host', '127.0.0.1', '--port', port, ...sizes].map(String),
    readyPath: '/health',
  };
}

async function start(
  run: Run,
  name: string,
  launch: (ports: Awaited<ReturnType<typeof freePorts>>) => Launch,
): Promise<Server> {
  const ports = await freePorts();
  const command = run.processes.own(new Command(launch(ports), ports));
  await command.ready();
  // llama-server closes idle connections, now and then just as a request is sent.
  const client = createClient(`http://127.0.0.1:${ports.http}`, { retries: 0, headers: { connection: 'close' } });
  run.processes.own({ stop: () => client.close() });
  return { name, command, client, below: seeded(1) };
}

function words(count: number, below: Random): string {
  return Array.from({ length: count }, () => pick(WORDS, below)).join(' ');
}

/** Streams one answer of exactly `tokens`, and returns the milliseconds until its first text. */
async function ask({ client }: Server, messages: ChatMessage[], tokens: number): Promise<number> {
  const started = performance.now();
  const request = { messages, ...SAMPLING, max_tokens: tokens, stream_options: { include_usage: true } };
  let firstMs: number | undefined;
  let counted: number | undefined;
  for await (const { choices, usage } of client.chat(MODEL, { ...request, stream: true })) {
    if (choices[0]?.delta.content || choices[0]?.finish_reason) firstMs ??= performance.now() - started;
    counted = usage?.completion_tokens ?? counted;
  }
  if (firstMs === undefined || counted !== tokens)
    throw new Error(`an answer had ${counted} tokens, and not ${tokens}`);
  return firstMs;
}

/** Each caller asks again as soon as it is answered, and at least twice. Answers that have begun are finished. */
async function chatFor(server: Server, callers: number, seconds: number): Promise<Figures> {
  const [started, cpuBefore] = [performance.now(), server.command.cpuMicroseconds()];
  const waits: number[] = [];
  const call = async () => {
    for (let asked = 0; asked < 2 || performance.now() - started < 1000 * seconds; asked++)
      waits.push(await ask(server, [{ role: 'user', content: words(QUESTION_WORDS, server.below) }], ANSWER_TOKENS));
  };
  await Promise.all(Array.from({ length: callers }, call));
  const elapsed = (performance.now() - started) / 1000;
  return {
    tokensPerSecond: (waits.length * ANSWER_TOKENS) / elapsed,
    firstTokenP50Ms: median(waits),
    firstTokenP99Ms: waits.toSorted((a, b) => a - b)[Math.ceil(0.99 * waits.length) - 1],
    coresUsed: (server.command.cpuMicroseconds() - cpuBefore) / 1e6 / elapsed,
  };
}

async function repeatPrefix(server: Server): Promise<Figures> {
  const system = { role: 'system', content: words(PREFIX_WORDS, server.below) } as const;
  const askOnce = () => ask(server, [system, { role: 'user', content: words(QUESTION_WORDS / 4, server.below) }], 1);
  const [newPrefixMs, repeatedPrefixMs] = [await askOnce(), await askOnce()];
  const peakMegabytes = residentBytes(server.command.pid, 'VmHWM') / 1e6;
  return { newPrefixMs, repeatedPrefixMs, prefixRatio: newPrefixMs / repeatedPrefixMs, peakMegabytes };
}
