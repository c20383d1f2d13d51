/** `tensorrtserver`, the real client of the old API. */

import { join } from 'node:path';
import { ROOT, succeed } from './process.js';

export const OLD_PROTOCOLS = ['http', 'grpc', 'grpc-stream'] as const;

/** Runs a scenario of test/clients/old_client.py, and gives its stdout. The first call installs the client. */
export async function oldClient(
  server: { url: string; grpc: string },
  protocol: (typeof OLD_PROTOCOLS)[number],
  scenario: string,
): Promise<string> {
  const python = (await succeed([join(ROOT, 'scripts/install-old-client.sh')])).trim();
  const address = protocol === 'http' ? new URL(server.url).host : server.grpc;
  return succeed([python, '-B', 'test/clients/old_client.py', scenario, protocol, address]);
}

/** What the scenarios `simple` and `simple_string` print, each with the 19.05 model of its name. */
export const SUMS_AND_DIFFERENCES = Array.from(
  { length: 16 },
  (_, n) => `${n} + 1 = ${n + 1}\n${n} - 1 = ${n - 1}\n`,
).join('');
