/** TLS and API keys. Their secrets come from files or the environment, since anyone can read a command line. */

import { readFileSync } from 'node:fs';
import { invalid, messageOf } from '../../base/errors.js';
import { decodeText } from '../../base/files.js';
import { isKey, KEY_FORM, KEY_VARIABLES } from '../../base/rules.js';
import { BOOL, type Flag, flag, text } from '../../options/arguments.js';
import type { ApiKeys } from '../../options/keys.js';
import type { TlsOptions } from '../../options/tls.js';
import { type PartlyParsedServeOptions, setterFor } from './state.js';

const TITLES = { http: 'HTTP', grpc: 'gRPC' };

const KEY_SOURCES = [
  { permission: 'inference', name: 'api-key-file', variable: KEY_VARIABLES.inference, purpose: 'run models' },
  { permission: 'control', name: 'control-key-file', variable: KEY_VARIABLES.control, purpose: 'change the server' },
] as const;

export function tlsFlags(kind: keyof typeof TITLES): Flag<PartlyParsedServeOptions>[] {
  const tlsFlag = setterFor(({ tls }) => tls[kind]);
  const files = `--${kind}-server-cert and --${kind}-server-key`;
  return [
    tlsFlag(`${kind}-use-ssl`, 'enabled', BOOL, `Use TLS, with the PEM files of ${files}.`),
    tlsFlag(`${kind}-use-ssl-mutual`, 'mutual', BOOL, `Also require a certificate that --${kind}-root-cert signed.`),
    tlsFlag(`${kind}-server-cert`, 'cert', text('PATH')),
    tlsFlag(`${kind}-server-key`, 'key', text('PATH')),
    tlsFlag(`${kind}-root-cert`, 'ca', text('PATH')),
  ];
}

export function readTls({ tls, notices }: PartlyParsedServeOptions, kind: keyof typeof TITLES): TlsOptions | undefined {
  const { enabled, mutual, cert, key, ca } = tls[kind];
  const title = TITLES[kind];
  if (!enabled && !mutual) {
    if (cert ?? key ?? ca) notices.push(`${title} is not encrypted: its certificates need --${kind}-use-ssl=true`);
    return undefined;
  }
  if (ca && !mutual) notices.push(`${title} takes any caller: --${kind}-root-cert needs --${kind}-use-ssl-mutual=true`);
  const read = (name: string, path: string | undefined) => {
    if (path === undefined) throw invalid(`TLS needs --${kind}-${name}=PATH`);
    return readSecret(`${kind}-${name}`, path);
  };
  return {
    cert: read('server-cert', cert),
    key: read('server-key', key),
    ca: mutual ? read('root-cert', ca) : undefined,
  };
}

/** The flags that name the two files of keys, with the `help` of the command that takes them. */
export function keyFlags(
  help: (source: (typeof KEY_SOURCES)[number]) => string,
): Flag<Pick<PartlyParsedServeOptions, 'server'>>[] {
  return KEY_SOURCES.map((source) => {
    const { permission, name } = source;
    return flag(name, text('PATH'), help(source), ({ server }: Pick<PartlyParsedServeOptions, 'server'>, path) => {
      server.apiKeys = addKeys(server.apiKeys, permission, readSecret(name, path), `--${name}=${path}`);
    });
  });
}

export const KEY_FLAGS: Flag<PartlyParsedServeOptions>[] = keyFlags(
  ({ purpose, variable }) =>
    `Callers need one of its keys to ${purpose}. It has one on each line, as ${variable} has between commas.`,
);

export function withEnvironmentKeys(keys: ApiKeys | undefined): ApiKeys | undefined {
  return KEY_SOURCES.reduce((all, { permission, variable }) => {
    const written = process.env[variable];
    return written === undefined ? all : addKeys(all, permission, written, variable);
  }, keys);
}

/**
 * Adds the keys of one file or variable.
 * An empty one is an error, or a secret that failed to mount would leave the server open.
 */
function addKeys(keys: ApiKeys | undefined, permission: keyof ApiKeys, written: string, source: string): ApiKeys {
  const lines = written.split(/[\r\n]/).filter((line) => !line.trim().startsWith('#'));
  const found = lines.flatMap((line) => line.split(',').map((key) => key.trim())).filter(Boolean);
  if (found.length === 0) throw invalid(`${source} has no key; write one, such as \`openssl rand -hex 32\` prints`);
  const bad = found.findIndex((key) => !isKey(key) || /^["']/.test(key));
  if (bad !== -1) throw invalid(`key ${bad + 1} of ${source} must be ${KEY_FORM}, and have no quotes`);
  return { ...keys, [permission]: [...(keys?.[permission] ?? []), ...found] };
}

function readSecret(name: string, path: string): string {
  try {
    return decodeText(readFileSync(path)).text;
  } catch (error) {
    // The message leaves the path out, since people sometimes pass the secret itself.
    const { code = messageOf(error) } = error as NodeJS.ErrnoException;
    throw invalid(`--${name} cannot be read (${code}); it takes the path of a file`);
  }
}
