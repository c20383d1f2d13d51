/** What the fuzz targets' properties have caught. A pattern that backtracks on a long input would time out. */

import { describe, expect, test } from 'vitest';
import { DiagnosticCollector, renderDiagnostic } from '../../ts/base/diagnostic.js';
import { decodeText } from '../../ts/base/files.js';
import { parseLossless } from '../../ts/base/json.js';
import { decodeResponse, parseReply, prepare } from '../../ts/client/codec.js';
import { parseConfig } from '../../ts/config/parse.js';
import { quote } from '../../ts/config/print.js';
import { checkRequest } from '../../ts/protocol/request.js';
import { readInputFile } from '../../ts/tools/bench/input-file.js';
import { folder } from '../support/repository.js';

describe('a config', () => {
  function read(text: string) {
    const report = new DiagnosticCollector();
    const config = parseConfig(text, 'config.pbtxt', report);
    return { config, said: report.diagnostics.map(renderDiagnostic) };
  }

  test('with a long run of digits that is no number is refused', () => {
    const { said } = read(`model_metrics { metric_control { histogram_options { buckets: ${'1'.repeat(3e5)}x } } }`);
    expect(said[0].slice(0, 40)).toContain('`buckets` takes a number');
  });

  test('with a long string of placeholders that never close is read', () => {
    expect(read(`name: "${'${'.repeat(2e5)}"`).config?.name).toHaveLength(4e5);
  });

  test.each(['"', ''])('with a value of 20 MB between %j is refused at its place', (mark) => {
    expect(read(`name: ${mark}${'a'.repeat(2e7)}${mark}`).said).toEqual([
      'error: this value is too long [syntax]\n --> config.pbtxt:1:7\nhelp: keep it in a file of its own',
    ]);
  });

  test.each([
    ['fields', 'unknown: 1\n'.repeat(2000)],
    ['values', `input { dims: [${'a,\n'.repeat(2000)}] }`],
  ])('with endless wrong %s is read only so far', (_, text) => {
    const { said } = read(text);
    expect(said).toHaveLength(1001);
    expect(said.at(-1)).toContain('the config was not read past its first 1000 mistakes');
  });

  test.each(['a\rb', 'a\0b', 'a\u00a0b', 'a\u200bb', 'a\ufeffb'])('gives back the quoted name %j', (name) => {
    const file = Buffer.from(`name: ${quote(name)}`);
    expect(file.includes(0)).toBe(false);
    expect(read(decodeText(file).text)).toMatchObject({ config: { name }, said: [] });
  });
});

describe('the client refuses a reply', () => {
  test.each([
    [{ datatype: 'constructor', shape: [1], data: [1] }, 'has an unknown datatype'],
    [{ datatype: 'INT8', shape: [-1, -1], data: [1] }, 'has a shape that is not one of sizes'],
    [{ datatype: 'INT8', shape: [2], parameters: { binary_data_size: 3 } }, 'is cut off'],
    [{ datatype: 'INT8', shape: [1], parameters: { binary_data_size: -1 } }, 'is cut off'],
  ])('with the output %j', (output, problem) => {
    const reply = parseReply(JSON.stringify({ outputs: [{ name: 'y', ...output }] }), new Uint8Array(2));
    const request = prepare('m', checkRequest({ inputs: {} }, {}), true);
    expect(() => decodeResponse(reply, request)).toThrow(`not one of the v2 protocol: output 'y' ${problem}`);
  });
});

test('JSON with a long string that never closes is refused', () => {
  expect(() => parseLossless(`"${'\\"'.repeat(3e5)}`)).toThrow(SyntaxError);
});

test("a benchmark's input whose datatype is no string is refused by name", async () => {
  const inputs = [{ name: 'x', datatype: { toString: 1 }, data: [1] }];
  const root = folder({ 'in.json': JSON.stringify({ inputs }) });
  await expect(readInputFile(`${root}/in.json`)).rejects.toThrow("input 'x' has the datatype");
});
