import { fields, PEM } from '../base/rules.js';

type Pem = string | Uint8Array;

/** A port's TLS certificates, as the contents of PEM files and not their paths. */
export interface TlsOptions {
  /** The server's certificate, followed by any intermediate certificates. */
  cert: Pem;
  /** The certificate's private key. */
  key: Pem;
  /** Turns on mutual TLS: callers must present a certificate that this authority signed. */
  ca?: Pem;
}

export const TLS_RULE = fields('the TLS options', { cert: PEM, key: PEM, ca: PEM }, ['cert', 'key']);

export function asText({ cert, key, ca }: TlsOptions): { cert: string; key: string; ca: string | undefined } {
  const text = (pem: Pem) => Buffer.from(pem).toString();
  return { cert: text(cert), key: text(key), ca: ca === undefined ? undefined : text(ca) };
}
