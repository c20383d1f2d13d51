import { describe, expect, test } from 'vitest';
import { DiagnosticCollector, renderDiagnostic } from '../../ts/base/diagnostic.js';
import { configToJson } from '../../ts/config/json.js';
import { parseConfig } from '../../ts/config/parse.js';

function read(text: string) {
  const report = new DiagnosticCollector();
  return { config: parseConfig(text, 'config.pbtxt', report), report };
}

const parse = (text: string) => read(text).config;
const rendered = (text: string) => read(text).report.diagnostics.map(renderDiagnostic).join('\n');

describe('the text format', () => {
  test.each([
    'input [ { dims: [ 1, -1 ] } ]',
    'input: [ { dims: [1, -1], }, ]',
    'input { dims: 1 dims: -1 }',
    'input: < dims: [1]; dims: [] dims: [- 1] >;',
    '# a comment\ninput { # another\n dims: [0x1, -01] }',
  ])('reads %j', (text) => {
    expect(parse(text)?.input.map(({ dims }) => dims)).toEqual([[1n, -1n]]);
  });

  test.each([
    [`'a"b'`, 'a"b'],
    [`"a" 'b'\n "c"`, 'abc'],
    [String.raw`"\t\\\"\101\x41%41"`, '\t\\"AA%41'],
    [String.raw`"\303\251 \u00e9 \ud83d\ude00 \U0001F600"`, 'é é 😀 😀'],
    ['"# not a comment, “quoted”"', '# not a comment, “quoted”'],
  ])('reads the string %s', (written, value) => {
    expect(parse(`name: ${written}`)?.name).toBe(value);
  });

  test('reads enums by name or number, and every spelling of a boolean', () => {
    const config = parse(
      'input [{ data_type: 11 optional: t }, { data_type: TYPE_BF16 optional: False }, { optional: 1 }]',
    );
    expect(config?.input.map(({ data_type, optional }) => [data_type, optional])).toEqual([
      ['TYPE_FP32', true],
      ['TYPE_BF16', false],
      ['TYPE_INVALID', true],
    ]);
  });

  test('reads floats', () => {
    const config = parse(
      'model_metrics { metric_control { histogram_options { buckets: [1, .5, 2.5e-1, 3f, -inf] } } }',
    );
    expect(config?.model_metrics?.metric_control[0].histogram_options?.buckets).toEqual([1, 0.5, 0.25, 3, -Infinity]);
  });

  test('keeps 64-bit integers exact in the JSON, and map keys apart from the prototype', () => {
    const config = parse(`dynamic_batching { priority_levels: 18446744073709551615 }
      parameters [{ key: "__proto__" value { string_value: "a" } }, { key: "__proto__" value { string_value: "b" } }]`);
    expect(configToJson(config)).toContain('"priority_levels":18446744073709551615,');
    expect(configToJson(config)).toContain('"parameters":{"__proto__":{"string_value":"b"}}');
  });

  test('reads text pasted from a web page, with a warning', () => {
    const { config, report } = read('name:\u00a0“pasted″\u200b backend: ‘identity’ input { dims: [–1] }');
    expect(config).toMatchObject({ name: 'pasted', backend: 'identity', input: [{ dims: [-1n] }] });
    expect(report.diagnostics).toMatchObject([
      { severity: 'warning', code: 'pasted-text', column: 6 },
      { severity: 'warning', code: 'curly-quotes', column: 7 },
      { severity: 'warning', code: 'pasted-text', column: 52 },
    ]);
  });
});

describe('a mistake has its place and its fix', () => {
  test('all independent mistakes come in one run', () => {
    const { report } = read(`max_batchsize: 8
input { name: x data_type: TYPE_FLOAT dims: [1.5] }
dynamic_batching { instance_group { } }
sequence_batching { }`);
    expect(report.errors.map(({ line, column, code, fix }) => `${line}:${column} ${code}: ${fix}`)).toEqual([
      '1:1 unknown-field: did you mean `max_batch_size`?',
      '2:15 invalid-value: did you mean `"x"`?',
      '2:28 unknown-value: did you mean `TYPE_FP32`?',
      '2:46 invalid-value: null',
      '3:20 unknown-field: it belongs at the top level; check for a missing `}`',
      '4:1 duplicate-field: keep one of them',
    ]);
  });

  test('the line is quoted, and marked where a terminal shows the place', () => {
    expect(
      rendered('\n\tinput { name: "입력" data_type: TYPE_FLOAT }'),
    ).toBe(`error: unknown value \`TYPE_FLOAT\` for \`data_type\` [unknown-value]
 --> config.pbtxt:2:32
 2 |     input { name: "입력" data_type: TYPE_FLOAT }
   |                                     ^^^^^^^^^^
help: did you mean \`TYPE_FP32\`?`);
  });

  test('every unfilled field of a template is listed', () => {
    const { report } = read(`max_batch_size: \${size}
input { data_type: TYPE_\${type} dims: [{{ length }}, $WIDTH] }
\${more}
parameters { key: "k" value { string_value: "\${folder}/x" } }`);
    expect(
      report.diagnostics.map(
        ({ severity, message }) => `${severity}: ${message.replace(' still holds the placeholder', '')}`,
      ),
    ).toEqual([
      `error: \`max_batch_size\` \${size}`,
      `error: \`data_type\` TYPE_\${type}`,
      'error: `dims` {{ length }}',
      'error: `dims` $WIDTH',
      `error: the config \${more}`,
      `warning: \`string_value\` \${folder}`,
    ]);
  });

  test.each([
    ['name: "a"\nname: "b"', '2:1', 'already set at line 1'],
    ['name: "a', '1:7', 'not closed'],
    ['\ninput [ { name: "a" }', '2:7', '`[` is never closed'],
    ['input [ { } { } ]', '1:13', 'expected `,` or `]`'],
    ['name = "a"', '1:6', 'write `field: value`'],
    ['// note', '1:1', 'comments start with `#`'],
    ['{ "name": "a" }', '1:1', 'not JSON'],
    ['max_batch_size: "8"', '1:17', 'did you mean `8`'],
    ['max_batch_size: [8]', '1:1', 'not a list'],
    ['max_batch_size: 2147483648', '1:17', 'to 2147483647'],
    [`max_batch_size: \${size}`, '1:17', 'placeholder'],
    ['parameters { key: "a" value: "b" }', '1:30', 'write `value { string_value: "b" }`'],
    ['instance_group { kind: GPU }', '1:24', '`KIND_GPU`'],
    ['max_queue_delay_microseconds: 1', '1:1', 'inside `dynamic_batching'],
    [String.raw`name: "C:\models"`, '1:7', 'unknown escape'],
    ['input {'.repeat(10_000), '1:707', 'more than 100 brackets'],
  ])('%#: %.40j', (text, place, words) => {
    expect(parse(text)).toBeUndefined();
    expect(rendered(text)).toContain(`config.pbtxt:${place}`);
    expect(rendered(text)).toContain(words);
  });

  test('every cut of a config, and every one-character slip, is read or reported with a position', () => {
    const whole = `name: "a\\n" input [{ dims: [-1] reshape <shape: []> }] parameters { key: 'k' value: { string_value: "v" } }`;
    for (let at = 0; at < whole.length; at++) {
      const slips = [...'{}[]<>:,"\\-#$x0', ''].map((slip) => whole.slice(0, at) + slip + whole.slice(at + 1));
      for (const text of [whole.slice(0, at), ...slips]) {
        const { config, report } = read(text);
        expect(config === undefined).toBe(report.failed);
        expect(report.errors.every(({ line, column }) => line === 1 && column >= 1)).toBe(true);
      }
    }
  });
});
