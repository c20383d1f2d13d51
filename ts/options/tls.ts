import { fields, PEM } from '../base/rules.js';

type Pem = string | Uint8Array;

/** The contents of PEM files. With `ca`, callers must present a certificate that it signed. */
export interface TlsOptions {
  cert: Pem;
  key: Pem;
  ca?: Pem;
}

export const TLS_RULE = fields('the TLS options', { cert: PEM, key: PEM, ca: PEM }, ['cert', 'key']);

export function asText({ cert, key, ca }: TlsOptions): { cert: string; key: string; ca: string | undefined } {
  const text = (pem: Pem) => Buffer.from(pem).toString();
  return { cert: text(cert), key: text(key), ca: ca === undefined ? undefined : text(ca) };
}
