import { join } from 'node:path';
import { expect, test } from 'vitest';
import { DiagnosticCollector } from '../../ts/base/diagnostic.js';
import { readConfigText, readLabelFile } from '../../ts/repository/text.js';
import { folder } from '../support/repository.js';

const utf16 = (text: string) => Buffer.from(`\ufeff${text}`, 'utf16le');
const afterUtf8Mark = (bytes: string) => Buffer.from(`\xef\xbb\xbf${bytes}`, 'latin1');

async function read<T>(reader: (file: string, report: DiagnosticCollector) => Promise<T>, bytes: Buffer) {
  const report = new DiagnosticCollector();
  const value = await reader(join(folder({ text: bytes }), 'text'), report);
  return { value, failed: report.failed };
}

test.each([
  ['UTF-8', (text: string) => Buffer.from(`\ufeff${text}`)],
  ['UTF-16', utf16],
  ['big-endian UTF-16', (text: string) => utf16(text).swap16()],
  ['UTF-16 with a byte appended', (text: string) => Buffer.concat([utf16(text), Buffer.from('\n')])],
])('a replacement character that is validly encoded in %s is kept', async (_, encode) => {
  expect(await read(readLabelFile, encode('a\ufffdb\n\ufffd'))).toEqual({
    value: ['a\ufffdb', '\ufffd'],
    failed: false,
  });
  expect(await read(readConfigText, encode('name: "\ufffd"'))).toEqual({ value: 'name: "\ufffd"', failed: false });
});

test.each([
  ['Windows-1252 after a UTF-8 mark', afterUtf8Mark('b\xe9b\n')],
  ['UTF-8 that ends inside a character', afterUtf8Mark('caf\xc3')],
  ['half a surrogate pair', utf16('a\ud800b')],
  ['half a surrogate pair at the end', utf16('a\ud800').swap16()],
])('%s is refused', async (_, bytes) => {
  expect(await read(readLabelFile, bytes)).toEqual({ value: undefined, failed: true });
  expect(await read(readConfigText, bytes)).toEqual({ value: undefined, failed: true });
});

test("a config's comment may contradict the mark", async () => {
  expect(await read(readConfigText, afterUtf8Mark('name: "m" # b\xe9b'))).toMatchObject({ failed: false });
});
