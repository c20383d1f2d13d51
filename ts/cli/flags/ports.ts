/** Which ports the command opens. Unlike `listen`, it opens all three unless a flag turns one off. */

import { invalid } from '../../base/errors.js';
import { BOOL, type Flag } from '../../options/arguments.js';
import { DEFAULT_PORTS } from '../../options/listen.js';
import { readTls } from './access.js';
import { fromTriton, type PartlyParsedServeOptions, setterFor } from './state.js';

const allowedFlag = setterFor(({ allowed }) => allowed);

export function allowPortFlag(kind: keyof typeof DEFAULT_PORTS): Flag<PartlyParsedServeOptions> {
  return fromTriton(allowedFlag(`allow-${kind}`, kind, BOOL, 'Open this port. Default: true'));
}

/** Returns each allowed port its number, and reads the TLS files. */
export function finishPorts(state: PartlyParsedServeOptions): void {
  const { listen, allowed } = state;
  if (!allowed.http && !allowed.grpc) throw invalid('--allow-http=false and --allow-grpc=false leave nothing to serve');
  for (const kind of ['http', 'grpc', 'metrics'] as const)
    listen[`${kind}Port`] = allowed[kind] ? (listen[`${kind}Port`] ?? DEFAULT_PORTS[kind]) : undefined;

  const httpTls = readTls(state, 'http');
  const grpcTls = readTls(state, 'grpc');
  if (httpTls) listen.httpTls = httpTls;
  if (grpcTls) listen.grpc = { ...listen.grpc, tls: grpcTls };
}
