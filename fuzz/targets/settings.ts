/** What whoever runs the server writes: flags, storage URLs, credentials, labels and a benchmark's inputs. */

import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { DiagnosticCollector } from '../../ts/base/diagnostic.js';
import { FLAG_GROUPS, parseServeCommand } from '../../ts/cli/flags.js';
import type { StringsByName } from '../../ts/repository/storage/credentials/access.js';
import { findAccess } from '../../ts/repository/storage/credentials/index.js';
import { parseUrl } from '../../ts/repository/storage/url.js';
import { readLabelFile } from '../../ts/repository/text.js';
import { readInputFile } from '../../ts/tools/bench/input-file.js';
import { type OpenTarget, type Refusal, refusalOf, tryReference } from '../target.js';

const SECRET = 'hunter22';

const FLAGS = Object.values(FLAG_GROUPS).flat();

const VALUES = [
  ...'1 true a explicit lazy a,b=1 local,size=1024 r:1:0 0:1024 rate=1 triton,file=a opentelemetry,resource=a=b'.split(
    ' ',
  ),
  ...'level=TIMESTAMPS summary_quantiles=0.5:0.05 health,metadata:key=value onnxruntime=a https://a.example'.split(' '),
];

/** Each flag with each of those values that it takes. */
const COMMAND_LINES = FLAGS.flatMap(({ name }) =>
  VALUES.map((value) => `--${name}=${value}`)
    .filter((line) => tryReference(() => parseServeCommand([line])))
    .slice(0, 3),
);

/** Checks a command line, which has one argument on each line of the input. */
function checkFlags(input: Buffer): Promise<Refusal> {
  const args = input.toString().split('\n');
  return refusalOf(() => {
    const command = parseServeCommand(args);
    assert.deepEqual(Object.keys(Object.prototype), []);
    const apart = args.flatMap((arg) => /^(--[^=]+)=(?!--)(.+)$/s.exec(arg)?.slice(1) ?? arg);
    assert.deepEqual(
      tryReference(() => parseServeCommand(apart)),
      command,
    );
  });
}

async function checkUrl(input: Buffer): Promise<Refusal> {
  const given = input.toString();
  const withPassword = await refusalOf(() => parseUrl(given.replace('://', `://user:${SECRET}@`)));
  assert.ok(!withPassword?.includes(SECRET));
  return refusalOf(() => {
    const url = parseUrl(given);
    assert.deepEqual(parseUrl(url.text), url);
    assert.equal(`${url.text}/`, `${url.root}/${url.prefix}`);
    assert.ok(url.root.endsWith(`/${url.bucket}`) && !/(^|\/)\.{0,2}\//.test(url.prefix));
  });
}

export const open: OpenTarget = (folder) => {
  const file = join(folder, 'input');
  const save = (content: string | Buffer) => {
    writeFileSync(file, content);
    return file;
  };
  // This reads variables and files, and asks no server.
  const access = (url: string, env: StringsByName) => findAccess(parseUrl(url), { HOME: folder, ...env });

  async function checkJsonCredentials(input: Buffer): Promise<Refusal> {
    const variable = input.includes('"type"') ? 'GOOGLE_APPLICATION_CREDENTIALS' : 'TRITON_CLOUD_CREDENTIAL_PATH';
    const url = input.includes('"type"') ? 'gs://b' : input.includes('"as"') ? 'as://a/c' : 's3://b';
    const refusal = await refusalOf(() => access(url, { [variable]: save(input) }));
    if (!tryReference(() => JSON.parse(input.toString()))) assert.ok(refusal && !refusal.includes(SECRET));
    return refusal;
  }

  function checkConnectionString(input: Buffer): Promise<Refusal> {
    return refusalOf(async () => {
      const text = `${input};AccountKey=${SECRET}`;
      const { settings } = await access('as://a/c', { AZURE_STORAGE_CONNECTION_STRING: text });
      assert.equal(settings.access_key, SECRET);
    });
  }

  async function checkLabels(input: Buffer): Promise<Refusal> {
    const report = new DiagnosticCollector();
    const labels = await readLabelFile(save(input), report);
    assert.equal(labels === undefined, report.failed);
    for (const label of labels ?? []) assert.doesNotMatch(label, /[\0\r\n\u00a0]|\s$/);
    return report.errors[0]?.message;
  }

  function checkBenchInputs(input: Buffer): Promise<Refusal> {
    return refusalOf(async () => {
      const requests = (await readInputFile(save(input))).flat();
      assert.ok(requests.length > 0);
      for (const { content } of requests.flatMap(({ tensors }) => [...tensors.values()]))
        assert.ok(![...content].some(Array.isArray));
    });
  }

  const request = '{"inputs":[{"name":"x","datatype":"FP32","shape":[1],"data":[[1]]}],"outputs":[{"name":"y"}]}';
  return {
    parsers: {
      flags: {
        seeds: [...COMMAND_LINES, 'tritonserver\n--model-repo\na\n-strict-model-config=0'],
        tokens: [...VALUES, ...COMMAND_LINES.map((line) => `\n${line}`)],
        check: checkFlags,
      },
      url: {
        seeds: ['s3://b/a//c/', 's3://https://[::1]:9000/b/a', 'gs://b', 'as://a.blob.core.windows.net/c/d'],
        tokens: ['..', '/../', '@', '?'],
        check: checkUrl,
      },
      jsonCredentials: {
        seeds: [
          `{"s3":{"":{},"s3://b":{"key_id":"a","secret_key":"${SECRET}","region":"r"}}}`,
          `{"as":{"":{"account_str":"a","account_key":"${SECRET}","auth_type":"key"}}}`,
          `{"type":"service_account","private_key":"${SECRET}","private_key_id":"a","client_email":"b"}`,
        ],
        check: checkJsonCredentials,
      },
      connectionString: {
        seeds: ['AccountName=a;EndpointSuffix=b.example', 'BlobEndpoint=https://h/a;SharedAccessSignature=a=b'],
        check: checkConnectionString,
      },
      labels: { seeds: ['a\r\n\n"b c"\u00a0\n'], check: checkLabels },
      benchInputs: {
        seeds: [`${request}\n${request}`, '{"data":[[{"x":{"content":[1],"shape":[1]},"y":{"b64":"AA=="},"z":2}]]}'],
        check: checkBenchInputs,
      },
    },
  };
};
