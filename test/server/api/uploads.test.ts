import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { succeed } from '../../support/process.js';
import { echo, folder, serve } from '../../support/repository.js';

/** Bytes that are not UTF-8, and have a line break and dashes as a boundary does. */
const FILE = Buffer.from('89504e470d0a2d2dff00', 'hex');
const HEX = FILE.toString('hex');

async function start(options = {}) {
  const served = await serve({ ...echo('floats'), ...echo('bytes', { type: 'BYTES', dims: '1' }) }, options);
  await served.server.register('seen', {
    inputs: {
      image: { datatype: 'BYTES', dims: [1], binary: true },
      note: { datatype: 'BYTES', dims: [1], optional: true },
      box: { datatype: 'INT32', dims: [2], optional: true },
    },
    outputs: { seen: { datatype: 'BYTES', dims: [1] } },
    execute: ({ image, note, box }, { parameters }) => {
      const hex = Buffer.from(image.data[0]).toString('hex');
      return { seen: [JSON.stringify({ hex, note: note?.data[0], box: box && [...box.data], ...parameters })] };
    },
  });
  const send = async (path: string, body: BodyInit, headers = {}) => {
    const response = await fetch(`${served.url}/v2/models/${path}`, { method: 'POST', body, headers });
    const { seen, error } = await response.json();
    return response.ok ? JSON.parse(seen) : `${response.status} ${error}`;
  };
  return { ...served, send };
}

function form(...fields: [string, string | Buffer][]): FormData {
  const data = new FormData();
  for (const [name, value] of fields) data.append(name, typeof value === 'string' ? value : new Blob([value]));
  return data;
}

const PNG = { 'Content-Type': 'image/png' };
const MULTIPART = { 'Content-Type': 'multipart/form-data; boundary=b' };

test('an image reaches the model byte for byte, from a form or as the whole body', async () => {
  const { send, url } = await start();
  const fields = form(['image', FILE], ['note', '12'], ['box', '3'], ['box', '4'], ['top_k', '3'], ['fast', 'true']);
  expect(await send('seen/generate', fields)).toEqual({ hex: HEX, note: '12', box: [3, 4], top_k: 3, fast: true });
  expect(await send('seen/generate?top_k=2&mode=a%20b', FILE, PNG)).toEqual({ hex: HEX, top_k: 2, mode: 'a b' });

  // A browser sends the first part for a file input that was left blank.
  const part = (name: string, file: string, content: string) =>
    `--b\r\nContent-Disposition: form-data; name="${name}"; filename="${file}"\r\n\r\n${content}\r\n`;
  const withBlank = `${part('other', '', '')}${part('photo', 'a.png', 'a')}--b--\r\n`;
  expect(await send('seen/generate', withBlank, MULTIPART)).toEqual({ hex: '61' });

  // Above a mebibyte, curl waits for `100 Continue`.
  const large = Buffer.alloc(1_100_000, FILE);
  const file = join(folder({ 'a.png': large }), 'a.png');
  const reply = join(folder(), 'reply.json');
  await succeed([
    'curl',
    '-sS',
    '--noproxy',
    '*',
    '-o',
    reply,
    '-F',
    `file=@${file}`,
    `${url}/v2/models/seen/generate`,
  ]);
  const { seen } = JSON.parse(readFileSync(reply, 'utf8'));
  expect(JSON.parse(seen).hex === large.toString('hex')).toBe(true);
});

test('a raw tensor and JSON work as before, whatever their Content-Type', async () => {
  const { send, post } = await start();
  const raw = await post('bytes', FILE, { headers: { ...PNG, 'Inference-Header-Content-Length': '0' } });
  expect(Buffer.from(await raw.arrayBuffer()).subarray(-FILE.length)).toEqual(FILE);
  expect(await send('seen/generate', '{"image": "a"}', PNG)).toEqual({ hex: '61' });
});

test('a wrong or oversized upload is refused with its cause', async () => {
  const { send } = await start({ httpMaxInputSize: 100_000 });
  const part = '--b\r\nContent-Disposition: form-data; name="a"\r\n\r\n1\r\n';
  const mistakes = [
    ['seen/infer', FILE, PNG, /^400 .*send it to \/v2\/models\/seen\/generate/],
    ['absent/generate', FILE, PNG, /^404 /],
    ['floats/generate', FILE, PNG, /^400 .*has no BYTES input/],
    ['seen/generate', form(['a', FILE], ['b', FILE]), {}, /^400 .*no one input for the file 'b'/],
    ['seen/generate', form(['image', FILE], ['image', FILE]), {}, /^400 .*2 elements do not fill/],
    ['seen/generate', part, { 'Content-Type': 'multipart/form-data' }, /^400 .*has no boundary/],
    ['seen/generate', part, MULTIPART, /^400 the body is not a multipart form/],
    ['seen/generate', `--b\r\n${'a'.repeat(9000)}\r\n\r\n`, MULTIPART, /^400 the headers of the form's part 1/],
    ['seen/generate', `${part.repeat(257)}--b--`, MULTIPART, /^413 the form has over 256 parts/],
    ['seen/generate', Buffer.alloc(100_001), PNG, /^413 .*--http-max-input-size/],
    ['seen/generate', form(['image', FILE]), { Origin: 'https://other.example' }, /^403 /],
  ] as const;
  for (const [path, body, headers, error] of mistakes) expect(await send(path, body, headers)).toMatch(error);
  // The limit counts what was sent, and not its longer form inside the server.
  expect((await send('seen/generate', Buffer.alloc(100_000), PNG)).hex).toHaveLength(200_000);
});
