import { GRPC_DEFAULTS } from '../../api/grpc/listener.js';
import { invalid } from '../../base/errors.js';
import type { Rule } from '../../base/rules.js';
import { BOOL, choice, convert, count, type Flag, flag, form, text, type ValueType } from '../../options/arguments.js';
import { HOSTS_RULE } from '../../options/hosts.js';
import { DEFAULTS } from '../../options/options.js';
import { ORIGINS_RULE } from '../../options/origins.js';
import { API_GROUPS, type ApiGroup, type Restriction } from '../../options/restrictions.js';
import { DEFAULT_CLOSE_TIMEOUT_MS } from '../../server/frontend.js';
import { DEFAULT_PORTS } from '../../server/listen.js';
import { DEFAULT_ADDRESS, EVERY_ADDRESS } from '../../service/address.js';
import { readTls, tlsFlags } from './access.js';
import { listOption, option, type State, setterFor } from './state.js';

const listenOption = setterFor(({ listen }) => listen);
const allowOption = setterFor(({ allowed }) => allowed);
const grpcOption = setterFor(({ listen }) => Object.assign(listen, { grpc: listen.grpc ?? {} }).grpc);
const commandOption = setterFor((state) => state);

const SECONDS_AS_MS = convert(count('SECONDS'), (seconds) => seconds * 1000);
const MILLISECONDS = count('MS', 1, 2 ** 31 - 1);

const RESTRICTION: ValueType<Restriction> = {
  ...convert(form('APIS:HEADER=VALUE', /^([^:]+):([^=]+)=(.*)$/), ([list = '', header = '', value = '']) => {
    const apis = list.split(',') as ApiGroup[];
    return apis.every((api) => API_GROUPS.includes(api)) ? { apis, header, value } : undefined;
  }),
  wanted: `the form APIS:HEADER=VALUE, where APIS are some of ${API_GROUPS.join(',')}`,
  isSecret: true,
};

const ADDRESS_HELP = `For all three ports; ${EVERY_ADDRESS} lets other machines connect. Default: NEREID_HTTP_ADDRESS, or ${DEFAULT_ADDRESS}`;

/** A flag that may be repeated, and takes several items between commas. */
function allowListFlag(
  name: string,
  key: 'allowHosts' | 'allowOrigins',
  placeholder: string,
  [wanted, accepts]: Rule,
  help: string,
): Flag<State> {
  return flag(name, text(placeholder), help, ({ server }: State, items) => {
    server[key] = [...(server[key] ?? []), ...items.split(',').map((item) => item.trim())];
    if (!accepts(server[key])) throw invalid(`--${name} takes ${wanted}, got '${items}'`);
  });
}

export function portFlags(kind: keyof typeof DEFAULT_PORTS): Flag<State>[] {
  return [
    allowOption(`allow-${kind}`, kind, BOOL, 'Default: true'),
    listenOption(`${kind}-port`, `${kind}Port`, count('PORT', 0, 65535), `Default: ${DEFAULT_PORTS[kind]}`),
    listenOption(
      `${kind}-address`,
      `${kind}Address`,
      text('ADDRESS'),
      kind === 'http' ? ADDRESS_HELP : 'Default: the HTTP address',
    ),
  ];
}

export const SERVER_FLAGS: Flag<State>[] = [
  option('id', 'id', text('NAME'), `The server's name in its metadata. Default: ${DEFAULTS.id}`),
  option('allow-client-shm', 'allowClientShm', BOOL, 'Let clients register shared memory. Default: false'),
  allowListFlag(
    'allow-host',
    'allowHosts',
    'NAME',
    HOSTS_RULE,
    "A name to answer to besides localhost and IP addresses, such as a proxy's, or *; may be repeated. Default: none on loopback, else any",
  ),
  option(
    'allow-remote-control',
    'allowRemoteControl',
    BOOL,
    'Beyond loopback too, let callers with no key upload models and change log and trace settings. Default: false',
  ),
  commandOption(
    'listen-before-load',
    'listensFirst',
    BOOL,
    'Open the ports first, and be live but not ready while the models load. Default: false',
  ),
  commandOption(
    'exit-delay-secs',
    'exitDelayMs',
    SECONDS_AS_MS,
    'After SIGTERM, report not ready but go on serving this long, so that a load balancer can turn away. Default: 0',
  ),
  commandOption(
    'exit-timeout-secs',
    'exitTimeoutMs',
    SECONDS_AS_MS,
    `How long work in flight may take after SIGTERM and that delay. Default: ${DEFAULT_CLOSE_TIMEOUT_MS / 1000}`,
  ),
];

export const HTTP_FLAGS: Flag<State>[] = [
  ...portFlags('http'),
  listenOption(
    'http-thread-count',
    'httpThreadCount',
    count('N', 1),
    'Threads for HTTP and WebSockets, at most one for each core. Default: one for every 4 cores, up to 4',
  ),
  ...tlsFlags('http'),
  allowListFlag(
    'allow-origin',
    'allowOrigins',
    'ORIGIN',
    ORIGINS_RULE,
    'A web page that may call the server, such as https://app.example.com, or *; may be repeated.',
  ),
  option(
    'websocket-ping-secs',
    'websocketPingSecs',
    count('SECONDS', 1, 1e6),
    `A peer that is silent for two such periods is dropped. Default: ${DEFAULTS.websocketPingSecs}`,
  ),
  listOption(
    'http-restricted-api',
    'httpRestrictedApi',
    RESTRICTION,
    `Refuse these APIs without that header; may be repeated. They are ${API_GROUPS.join(',')}`,
  ),
];

export const GRPC_FLAGS: Flag<State>[] = [
  ...portFlags('grpc'),
  grpcOption('reuse-grpc-port', 'reusePort', BOOL, 'Let several servers share the port. Default: false'),
  grpcOption(
    'grpc-max-input-size',
    'maxInputSize',
    count('BYTES', 1, 2 ** 31 - 1),
    `The largest message. Default: ${GRPC_DEFAULTS.maxInputSize}`,
  ),
  grpcOption('grpc-infer-thread-count', 'threadCount', count('N', 1, 1024), `Default: ${GRPC_DEFAULTS.threadCount}`),
  grpcOption(
    'grpc-infer-response-compression-level',
    'compression',
    convert(choice('none', 'low', 'medium', 'high'), (level) => level !== 'none'),
    'Any but none compresses replies. Default: none',
  ),
  grpcOption(
    'grpc-keepalive-time',
    'keepaliveTimeMs',
    MILLISECONDS,
    `Ping a silent connection after this. Default: ${GRPC_DEFAULTS.keepaliveTimeMs}`,
  ),
  grpcOption(
    'grpc-keepalive-timeout',
    'keepaliveTimeoutMs',
    MILLISECONDS,
    `Close it if the answer takes this long. Default: ${GRPC_DEFAULTS.keepaliveTimeoutMs}`,
  ),
  grpcOption('grpc-max-connection-age', 'maxConnectionAgeMs', MILLISECONDS, 'Ask clients to reconnect after this.'),
  grpcOption(
    'grpc-max-connection-age-grace',
    'maxConnectionAgeGraceMs',
    MILLISECONDS,
    'Then give their calls this long.',
  ),
  ...tlsFlags('grpc'),
  listOption(
    'grpc-restricted-protocol',
    'grpcRestrictedProtocol',
    RESTRICTION,
    'As for HTTP. The metadata key is triton-grpc-protocol-HEADER.',
  ),
];

/** Gives each allowed port its number, and reads the TLS files. */
export function finishPorts(state: State): void {
  const { listen, allowed } = state;
  if (!allowed.http && !allowed.grpc) throw invalid('--allow-http=false and --allow-grpc=false leave nothing to serve');
  for (const kind of ['http', 'grpc', 'metrics'] as const)
    listen[`${kind}Port`] = allowed[kind] ? (listen[`${kind}Port`] ?? DEFAULT_PORTS[kind]) : undefined;

  const [httpTls, tls] = [readTls(state, 'http'), readTls(state, 'grpc')];
  if (httpTls) listen.httpTls = httpTls;
  if (tls) listen.grpc = { ...listen.grpc, tls };
}
