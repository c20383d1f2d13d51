/** Turns a failed call to an object store into a `StorageError` with a cause and a fix. */

import type { StoreFailure } from '../../native/addon.js';
import type { CredentialsAndEndpoint } from './credentials/access.js';
import { StorageError } from './error.js';
import type { StorageUrl } from './url.js';

const SECRET_SETTINGS = ['secret_access_key', 'session_token', 'access_key', 'sas_token', 'client_secret'];

/** An object was replaced or removed since it was listed. */
export class ObjectChangedError extends StorageError {}

export function badKeyError(problem: string): StorageError {
  return new StorageError('storage-key', problem, 'remove or rename that object');
}

export function cacheError(subject: string, reason: string): StorageError {
  const fix = 'set NEREID_CACHE_DIR to a writable folder with room for the models';
  return new StorageError('storage-cache', `cannot keep a copy of ${subject}: ${reason}`, fix);
}

export function explain(
  { cause, message, key }: StoreFailure,
  url: StorageUrl,
  prefix: string,
  access: CredentialsAndEndpoint,
): StorageError {
  const secrets = SECRET_SETTINGS.flatMap((name) => access.settings[name] ?? []);
  const reason = secrets.reduce((text, secret) => text.replaceAll(secret, '[secret]'), message);
  const subject = `${url.root}/${key ?? prefix}`.replace(/\/$/, '');
  const failed = `cannot ${key ? 'download' : 'list'} ${subject}`;
  switch (cause) {
    case 'Settings':
      return new StorageError(
        'storage-credentials',
        `cannot open ${url.text} with ${access.source}: ${reason}`,
        access.fix,
      );
    case 'Denied':
      return new StorageError('storage-denied', `${failed} with ${access.source}: ${reason}`, access.fix);
    case 'Missing': {
      const kind = url.scheme === 'as' ? 'container' : 'bucket';
      const problem = `${failed}: there is no ${kind} '${url.bucket}' that can be seen with ${access.source}: ${reason}`;
      return new StorageError('storage-missing', problem, `check the name, and the account that the ${kind} is in`);
    }
    case 'Changed':
      return new ObjectChangedError(
        'storage-unavailable',
        `${failed}: it keeps changing: ${reason}`,
        'let the upload finish',
      );
    case 'BadKey':
      return badKeyError(`${failed}: ${reason}`);
    case 'Corrupt': {
      const lenient =
        url.scheme === 's3'
          ? "; if this store's ETags are not MD5s, set AWS_RESPONSE_CHECKSUM_VALIDATION=when_required"
          : '';
      return new StorageError('storage-corrupt', `${failed}: ${reason}`, `try again, or upload it again${lenient}`);
    }
    case 'Encoded':
      return new StorageError(
        'storage-corrupt',
        `${failed}: ${reason}`,
        "upload it again uncompressed, without gcloud's -z and -Z",
      );
    case 'Disk':
      return cacheError(subject, reason);
    default: {
      const fix = `check the network, and that ${access.endpoint ?? 'the store'} is up`;
      return new StorageError('storage-unavailable', `${failed}: ${reason}`, fix);
    }
  }
}
