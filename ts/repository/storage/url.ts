/** Parses the URL of a repository in a bucket, in the forms that Triton accepts. */

import { StorageError } from './error.js';

export interface StorageUrl {
  scheme: 's3' | 'gs' | 'as';
  /** The name of the bucket, or of the container on Azure. */
  bucket: string;
  /** The key prefix of the repository within the bucket. It is empty, or ends in a slash. */
  prefix: string;
  /** The URL up to and including the bucket's name, without a final slash. */
  root: string;
  /** The whole URL, without a final slash. */
  text: string;
  /** The address of an S3-compatible store, if the URL names one. */
  endpoint?: string;
  /** The Azure storage account. Unset for other stores. */
  account?: string;
}

const FORMS = {
  s3: 's3://BUCKET/PATH, s3://HOST:PORT/BUCKET/PATH or s3://https://HOST:PORT/BUCKET/PATH',
  gs: 'gs://BUCKET/PATH',
  as: 'as://ACCOUNT/CONTAINER/PATH',
};

const PATTERNS = {
  s3: /^s3:\/\/(?:(?<protocol>https?:\/\/)?(?<host>(?:[\w.-]+|\[[\da-f:]+\]):\d{1,5})\/)?(?<bucket>\w[\w.-]*)(?<path>\/.*)?$/,
  gs: /^gs:\/\/(?<bucket>\w[\w.-]*)(?<path>\/.*)?$/,
  as: /^as:\/\/(?<account>[a-z\d]+)(?:\.blob\.core\.windows\.net)?\/(?<bucket>[\w$-]+)(?<path>\/.*)?$/,
};

export function isUrl(path: string): boolean {
  return /^[a-z][a-z\d+]*:\/\//i.test(path);
}

export function parseUrl(given: string): StorageUrl {
  const [scheme] = given.split(':');
  if (scheme !== 's3' && scheme !== 'gs' && scheme !== 'as') {
    const fix = `name a local folder, ${FORMS.gs}, ${FORMS.as} or s3://BUCKET/PATH`;
    throw new StorageError('storage-url', `a model repository cannot be read from a ${scheme}:// URL`, fix);
  }
  const parts = PATTERNS[scheme].exec(given)?.groups;
  if (given.includes('?') || (!parts && given.includes('@'))) {
    const problem = `the model repository's ${scheme}:// URL has a password or a query in it`;
    throw new StorageError(
      'storage-url',
      problem,
      'give credentials in variables, as docs/guides/object-storage.md describes',
    );
  }
  const { protocol = 'http://', host, account, bucket = '', path = '' } = parts ?? {};
  const segments = path.split('/').filter(Boolean);
  if (!parts || segments.some((segment) => /^\.\.?$/.test(segment)))
    throw new StorageError('storage-url', `${given} is no URL of a model repository`, `write ${FORMS[scheme]}`);
  const root = given.slice(0, given.length - path.length);
  const prefix = segments.map((segment) => `${segment}/`).join('');
  const text = [root, ...segments].join('/');
  return { scheme, bucket, prefix, root, text, endpoint: host && protocol + host, account };
}
