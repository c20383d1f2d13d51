import { createServer } from 'node:http';
import { AwsClient } from 'aws4fetch';
import { daemon, encodeKey, expectOk, install, listen } from './store.js';

export const S3_KEYS = { accessKeyId: 'nereid-test', secretAccessKey: 'right-s3-secret' };

/** Starts MinIO, a server with S3's API. */
export async function startS3() {
  const program = await install('minio');
  // It takes no port 0.
  const probe = createServer();
  const port = await listen(probe);
  await new Promise((resolve) => probe.close(resolve));
  const { accessKeyId, secretAccessKey } = S3_KEYS;
  const env = {
    MINIO_ROOT_USER: accessKeyId,
    MINIO_ROOT_PASSWORD: secretAccessKey,
    MINIO_UPDATE: 'off',
    MINIO_BROWSER: 'off',
    MINIO_CALLHOME_ENABLE: 'off',
    // Or it refuses a folder on the system's own disk.
    MINIO_CI_CD: 'on',
  };
  const { stop, home } = await daemon([program, 'server', `--address=127.0.0.1:${port}`, 'data'], env, /API: http/);
  const client = new AwsClient({ ...S3_KEYS, service: 's3', region: 'us-east-1' });
  const send = (path: string, init: RequestInit) => client.fetch(`http://127.0.0.1:${port}${path}`, init);
  return {
    port,
    home,
    stop,
    send,
    url: (bucket: string) => `s3://${bucket}`,
    credentials: { AWS_ACCESS_KEY_ID: accessKeyId, AWS_SECRET_ACCESS_KEY: secretAccessKey },
    wrongCredentials: { AWS_ACCESS_KEY_ID: accessKeyId, AWS_SECRET_ACCESS_KEY: 'wrong-s3-secret' },
    async create(bucket: string, isPublic: boolean) {
      await expectOk(send(`/${bucket}`, { method: 'PUT' }));
      const Resource = [`arn:aws:s3:::${bucket}`, `arn:aws:s3:::${bucket}/*`];
      const Statement = [{ Effect: 'Allow', Principal: '*', Action: ['s3:ListBucket', 's3:GetObject'], Resource }];
      const body = JSON.stringify({ Version: '2012-10-17', Statement });
      if (isPublic) await expectOk(send(`/${bucket}?policy`, { method: 'PUT', body }));
    },
    put: (bucket: string, key: string, body: Buffer, headers = {}) =>
      expectOk(send(`/${bucket}/${encodeKey(key)}`, { method: 'PUT', body, headers })),
    remove: (bucket: string, key: string) => expectOk(send(`/${bucket}/${encodeKey(key)}`, { method: 'DELETE' })),
  };
}
