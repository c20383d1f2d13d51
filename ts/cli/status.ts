/** `nereid status`: the console's overview, in a terminal. */

import { invalid, messageOf, NereidError } from '../base/errors.js';
import { printable } from '../base/printable.js';
import { KEY_VARIABLES } from '../base/rules.js';
import { parseBase } from '../client/client.js';
import { decodeOrThrow } from '../client/codec.js';
import { toError } from '../client/http.js';
import { describeFlags, flag, parseArguments, SWITCH } from '../options/arguments.js';
import { DEFAULT_PORTS } from '../options/listen.js';
import { formatAge, formatBytes, formatDuration, formatNumber, formatPercent, poolTitle } from '../protocol/figures.js';
import type { MachineStatus, ModelSummary, ServerStatus } from '../protocol/status.js';
import { printShares } from '../protocol/traffic.js';
import { keyFlags, withEnvironmentKeys } from './flags/access.js';
import type { PartlyParsedServeOptions } from './flags/state.js';

const TIMEOUT_MS = 10_000;
const TEXT_COLUMNS = 3;

type StatusFlags = Pick<PartlyParsedServeOptions, 'server'> & { isJson?: boolean };

const FLAGS = [
  ...keyFlags(({ permission, variable }) => `A file with a key for ${permission}, which ${variable} may have instead.`),
  flag('json', SWITCH, 'Print the reply of /v2/status.', (state: StatusFlags, isJson) =>
    Object.assign(state, { isJson }),
  ),
];

export const STATUS_HELP = `Usage: nereid status [URL] [FLAGS]

Prints the state and the traffic of each model of a running server, by default that at localhost:${DEFAULT_PORTS.http}.
It exits with 0 if the server is ready.

${describeFlags(FLAGS)}`;

export async function status(args: readonly string[]): Promise<number> {
  const flags: StatusFlags = { server: {} };
  const [url = `localhost:${DEFAULT_PORTS.http}`, stray] = parseArguments(args, FLAGS, flags);
  if (stray !== undefined) throw invalid('name one server, as in `nereid status localhost:8000`');
  const base = parseBase(url.replace(/\/console\/.*/, '')).replace(/^ws/, 'http');
  const { inference, control } = withEnvironmentKeys(flags.server.apiKeys) ?? {};
  const reply = await fetchStatus(base, (inference ?? control)?.[0]);
  console.info(flags.isJson ? JSON.stringify(reply, null, 2) : printStatus(base, reply));
  return reply.ready ? 0 : 1;
}

async function fetchStatus(base: string, key: string | undefined): Promise<ServerStatus> {
  const headers: Record<string, string> = key ? { authorization: `Bearer ${key}` } : {};
  const response = await fetch(`${base}/v2/status`, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(
    (error) => {
      const cause = error.cause?.code ?? messageOf(error);
      throw new NereidError(
        'UNAVAILABLE',
        `no answer from ${base} (${cause}); start the server, or name its HTTP address`,
      );
    },
  );
  if (response.status === 401)
    throw invalid(`${base} needs a valid key; pass --api-key-file, or set ${KEY_VARIABLES.inference}`);
  const body = new Uint8Array(await response.arrayBuffer());
  if (!response.ok)
    throw invalid(`${base} gave no status: ${printable(toError({ status: response.status, body }).message)}`);
  return decodeOrThrow(() => JSON.parse(Buffer.from(body).toString()));
}

function printStatus(base: string, { version, ready, problem, uptime_seconds, machine, models }: ServerStatus): string {
  const header = ['MODEL', 'STATE', 'VERSIONS', 'REQ/S', 'ERRORS', 'P50', 'P99', 'QUEUE', 'WAITING', 'BATCH'];
  const problems = models.flatMap(({ name, problem }) => (problem ? `${name}: ${problem.split('\n')[0]}` : []));
  const sections = [
    [
      `Nereid ${version} at ${base}, up ${formatAge(uptime_seconds)}: ${ready ? 'ready' : `not ready: ${problem}`}`,
      ...describeMachine(machine),
    ],
    [
      ...alignColumns([header, ...models.map(toRow)]),
      'REQ/S is over 10 seconds, WAITING is now, and the rest is over a minute.',
    ],
    problems,
  ];
  return sections.flatMap((lines) => lines.map(printable).join('\n') || []).join('\n\n');
}

function describeMachine({ cores, cpu_utilization, gpus, pools, ...memory }: MachineStatus): string[] {
  const part = (used: number | null, all: number) => `${formatBytes(used)} of ${formatBytes(all)}`;
  return [
    `CPU ${formatPercent(cpu_utilization)} of ${cores} cores, memory ${part(memory.used_bytes, memory.memory_bytes)}, the server's own ${formatBytes(memory.server_bytes)}`,
    ...gpus.map(
      (gpu) =>
        `GPU ${gpu.ordinal} (${gpu.name}) ${formatPercent(gpu.utilization)}, memory ${part(gpu.used_bytes, gpu.memory_bytes)}`,
    ),
    pools.map((pool) => `${poolTitle(pool)} ${part(pool.used_bytes, pool.capacity_bytes)}`).join(', '),
  ];
}

function toRow({ name, state, versions, traffic, activity }: ModelSummary): string[] {
  const { requests_per_second, failures, p50_ms, p99_ms, queue_ms, pending, batch_size } = activity ?? {};
  return [
    name,
    state,
    traffic ? printShares(traffic) : versions.join(', '),
    ...[requests_per_second, failures].map(formatNumber),
    ...[p50_ms, p99_ms, queue_ms].map(formatDuration),
    ...[pending, batch_size].map(formatNumber),
  ];
}

function alignColumns(rows: string[][]): string[] {
  const widths = rows[0]?.map((_, column) => Math.max(...rows.map((row) => row[column]?.length ?? 0))) ?? [];
  const pad = (cell: string, column: number) =>
    cell[column < TEXT_COLUMNS ? 'padEnd' : 'padStart'](widths[column] ?? 0);
  return rows.map((row) => row.map(pad).join('  '));
}
