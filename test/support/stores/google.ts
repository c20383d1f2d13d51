/**
 * Google Cloud Storage's XML API, which the packaged emulators cannot list by. Its listings, ranges and conditions are
 * S3's, so MinIO answers those. In front of it goes what is Google's own: bearer tokens and `x-goog-hash`.
 */

import { generateKeyPairSync, verify } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { startS3 } from './s3.js';
import { listen, type Store } from './store.js';

const CRC32C_TABLE = Uint32Array.from({ length: 256 }, (_, byte) => {
  let crc = byte;
  for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0x82f63b78 : 0);
  return crc;
});

function crc32c(bytes: Buffer): string {
  let crc = ~0;
  for (let at = 0; at < bytes.length; at++) crc = (crc >>> 8) ^ CRC32C_TABLE[(crc ^ bytes[at]) & 255];
  return Buffer.from(Uint32Array.of(~crc).buffer).reverse().toString('base64');
}

function serviceAccount(file: string) {
  const { publicKey, privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 });
  const private_key = privateKey.export({ type: 'pkcs8', format: 'pem' });
  const client_email = 'reader@example.invalid';
  writeFileSync(file, JSON.stringify({ type: 'service_account', private_key, private_key_id: '1', client_email }));
  const hasSigned = (token: string) => {
    const [head, claims, signature = ''] = token.split('.');
    return verify('sha256', Buffer.from(`${head}.${claims}`), publicKey, Buffer.from(signature, 'base64url'));
  };
  return { variables: { GOOGLE_APPLICATION_CREDENTIALS: file }, hasSigned };
}

export async function startGoogle(): Promise<Store> {
  const s3 = await startS3();
  const [right, wrong] = ['right.json', 'wrong.json'].map((name) => serviceAccount(join(s3.home, name)));
  const privateBuckets = new Set<string>();
  const server = createServer(
    async ({ url: encoded, headers: { authorization, range, 'if-match': tag } }, response) => {
      // Google takes a bucket's name encoded, and MinIO does not.
      const url = encoded.replace(/^\/[^/?]*/, decodeURIComponent);
      const refuse = (status: number, code: string) =>
        response.writeHead(status).end(`<Error><Code>${code}</Code></Error>`);
      if (authorization && !right.hasSigned(authorization.replace('Bearer ', '')))
        return refuse(401, 'AuthenticationRequired');
      if (!authorization && privateBuckets.has(url.split(/[/?]/)[1])) return refuse(403, 'AccessDenied');
      try {
        const headers = { ...(range && { range }), ...(tag && { 'if-match': tag }) };
        const answer = await s3.send(url, { headers });
        const body = Buffer.from(await answer.arrayBuffer());
        const crc = answer.headers.get('x-amz-meta-crc32c');
        const plain = [...answer.headers].filter(([name]) => /^(content-(type|range)|etag|last-modified)$/.test(name));
        return response
          .writeHead(answer.status, {
            ...Object.fromEntries(plain),
            'content-length': body.length,
            ...(crc && { 'x-goog-hash': `crc32c=${crc}` }),
          })
          .end(body);
      } catch {
        return refuse(503, 'InternalError');
      }
    },
  );
  return {
    port: await listen(server),
    url: (bucket) => `gs://${bucket}`,
    credentials: right.variables,
    wrongCredentials: wrong.variables,
    create(bucket, isPublic) {
      if (!isPublic) privateBuckets.add(bucket);
      return s3.create(bucket, false);
    },
    put: (bucket, key, bytes) => s3.put(bucket, key, bytes, { 'x-amz-meta-crc32c': crc32c(bytes) }),
    remove: s3.remove,
    stop() {
      server.close().closeAllConnections();
      return s3.stop();
    },
  };
}
