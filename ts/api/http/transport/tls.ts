/** TLS handshakes, for connections that were accepted elsewhere. */

import { createPrivateKey, X509Certificate } from 'node:crypto';
import { Socket } from 'node:net';
import type { Server } from 'node:tls';
import { invalid, messageOf } from '../../../base/errors.js';
import { require } from '../../../base/package.js';
import { asText, type TlsOptions } from '../../../options/tls.js';

/** Throws unless the certificate and key are usable. OpenSSL would accept bad files, and then fail every handshake. */
export function checkTls(options: TlsOptions): void {
  const { cert, key, ca } = asText(options);
  try {
    if (ca !== undefined) new X509Certificate(ca);
    if (!new X509Certificate(cert).checkPrivateKey(createPrivateKey(key))) throw new Error('they do not match');
  } catch (error) {
    const fix = 'each must be PEM, and the key must be unencrypted and belong to the certificate';
    throw invalid(`HTTP cannot use these TLS files: ${messageOf(error)}; ${fix}`);
  }
}

/** Runs the TLS handshake of each accepted socket. */
export class TlsAcceptor {
  readonly #server: Server;
  readonly #sockets = new Set<Socket>();

  constructor(options: TlsOptions, timeoutMs: number, onSecure: (socket: Socket) => void) {
    // Loaded late, since most servers have no TLS.
    const tls: typeof import('node:tls') = require('node:tls');
    // This server never listens. It exists because only a `tls.Server` verifies client certificates.
    this.#server = tls
      .createServer(
        { ...asText(options), requestCert: options.ca !== undefined, handshakeTimeout: timeoutMs },
        onSecure,
      )
      .on('tlsClientError', (_, socket) => socket.destroy());
  }

  /** Starts a handshake. `onClose` is called once, whether the handshake succeeded or not. */
  begin(descriptor: number, onClose: () => void): void {
    const socket = new Socket({ fd: descriptor }).on('error', () => {});
    this.#sockets.add(socket);
    socket.on('close', () => {
      this.#sockets.delete(socket);
      onClose();
    });
    this.#server.emit('connection', socket);
  }

  /** Destroys every socket, including those whose handshake has finished. */
  destroy(): void {
    for (const socket of this.#sockets) socket.destroy();
  }
}
