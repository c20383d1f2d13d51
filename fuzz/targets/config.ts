/** Protobuf's text format and JSON as configs and the old API use them, and text as editors save it. */

import assert from 'node:assert/strict';
import { isUtf8 } from 'node:buffer';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import protobuf from 'protobufjs';
import textFormat from 'protobufjs/ext/textformat.js';
import { readInferHeader } from '../../ts/api/trtis/header.js';
import { DiagnosticCollector, renderDiagnostic } from '../../ts/base/diagnostic.js';
import { decodeText } from '../../ts/base/files.js';
import { PACKAGE_ROOT } from '../../ts/base/package.js';
import { parseJsonConfig } from '../../ts/config/from-json.js';
import { validateInstanceGroups } from '../../ts/config/instances.js';
import { configToJson } from '../../ts/config/json.js';
import { parseConfig } from '../../ts/config/parse.js';
import { printTensor, quote } from '../../ts/config/print.js';
import { ENUMS, MESSAGES } from '../../ts/config/schema.generated.js';
import type { ModelConfig } from '../../ts/config/schema.js';
import { checkSupport } from '../../ts/config/support.js';
import { validateConfig } from '../../ts/config/validate.js';
import { validateTensors } from '../../ts/config/validate-tensors.js';
import { type OpenTarget, type Refusal, refusalOf, tryReference } from '../target.js';

const protos = new protobuf.Root().loadSync(
  ['model_config', 'trtis'].map((name) => join(PACKAGE_ROOT, `proto/${name}.proto`)),
  { keepCase: true },
);

/** The text as protobufjs reads it and writes it again. */
function restated(type: string, text: string): string | undefined {
  const message = protos.lookupType(type);
  return tryReference(() => textFormat.toText(message, textFormat.fromText(message, text)));
}

/** A value for each field of the schema. */
function sample(type: string): string {
  const fields = MESSAGES[type]?.filter(
    (field, _, all) => !field.oneof || all.findLast(({ oneof }) => oneof === field.oneof) === field,
  );
  if (!fields)
    return Object.keys(ENUMS[type] ?? {}).at(-1) ?? { string: '"a"', double: '0.5', float: '2' }[type] ?? '1';
  const written = fields.map(({ name, key, type, repeated }) => {
    const value = key ? `{ key: ${sample(key)} value: ${sample(type)} }` : sample(type);
    return `${name}: ${repeated ? `[${value}]` : value}`;
  });
  return `{ ${written.join('\n')} }`;
}

const TEXTS = [
  ...['iris', 'text_echo'].map((name) =>
    readFileSync(join(PACKAGE_ROOT, `model_repository/${name}/config.pbtxt`), 'utf8'),
  ),
  ...(MESSAGES.ModelConfig ?? []).map(({ name, key, type }) =>
    key ? `${name} { key: "k" value: ${sample(type)} }` : `${name}: ${sample(type)}`,
  ),
  String.raw`name: 'a' "\303\251\x41\u00e9\U0001F600\n"; input < dims: [-1, 0x10, 017] data_type: 11 optional: t >`,
  'name: “pasted” input { dims: [–1] }',
];

const TOKENS = ['#', '<', '>', '${', '{{', '}}', '$a', '\\', '\\r', '\\0', '\\302\\240', '“', '”', 'inf', 'None', '1f'];

const jsonOf = (config: ModelConfig | undefined) => config && configToJson(config);
const read = (text: string) => parseConfig(text, 'config.pbtxt', new DiagnosticCollector());

/** Checks that the code after the parser copes with any config that the parser accepts. */
function checkConfig(config: ModelConfig | undefined, report: DiagnosticCollector): Refusal {
  assert.equal(config === undefined, report.failed);
  const refusal = report.errors[0]?.message;
  if (config) {
    const json = configToJson(config);
    JSON.parse(json);
    assert.equal(jsonOf(parseJsonConfig(json, new DiagnosticCollector())), json);
    for (const side of ['input', 'output'] as const) {
      const printed = config[side].map((tensor) => printTensor(side, tensor)).join('\n');
      assert.equal(jsonOf({ ...config, [side]: read(printed)?.[side] }), json);
    }
    for (const validate of [validateConfig, validateTensors, checkSupport]) validate(config, report);
    validateInstanceGroups(config, [0], report);
  }
  report.diagnostics.forEach(renderDiagnostic);
  return refusal;
}

function checkText(input: Buffer): Refusal {
  const text = input.toString();
  const report = new DiagnosticCollector();
  const config = parseConfig(text, 'config.pbtxt', report);
  const lines = text.split('\n');
  for (const { line, column } of report.diagnostics)
    assert.ok(line && column && column <= (lines[line - 1] as string).length + 1, 'a diagnostic is outside the text');
  const theirs = report.diagnostics.length === 0 ? restated('inference.ModelConfig', text) : undefined;
  if (theirs !== undefined)
    assert.deepEqual(...([read(theirs), config].map((it) => JSON.parse(jsonOf(it) ?? '0')) as [0, 0]));
  return checkConfig(config, report);
}

function checkJson(input: Buffer): Refusal {
  const report = new DiagnosticCollector();
  return checkConfig(parseJsonConfig(input.toString(), report), report);
}

function checkSavedText(input: Buffer): Refusal {
  const decoded = decodeText(input);
  assert.ok(!decoded.text.includes('\r'));
  if (!isUtf8(input)) return decoded.encoding;
  const text = input.toString();
  const utf16 = Buffer.from(`\ufeff${text}`, 'utf16le');
  for (const saved of [Buffer.from(`\ufeff${text}`), utf16, Buffer.from(utf16).swap16()])
    assert.equal(decodeText(saved).text, text.replaceAll(/\r\n?/g, '\n'));
  // A fix that quotes a name is pasted into a file.
  const file = decodeText(Buffer.from(`name: ${quote(text)}`)).text;
  assert.ok(!file.includes('\0'));
  assert.equal(read(file)?.name, text);
  return undefined;
}

function checkOldHeader(input: Buffer): Promise<Refusal> {
  const withoutDefaults = (header: object) =>
    JSON.parse(JSON.stringify(header, (_, value) => (['', '0'].includes(String(value)) ? undefined : value)));
  return refusalOf(() => {
    const text = input.toString();
    const header = readInferHeader(text);
    const theirs = isPlain(text) && restated('nvidia.inferenceserver.InferRequestHeader', text);
    if (theirs) assert.deepEqual(withoutDefaults(readInferHeader(theirs)), withoutDefaults(header));
  });
}

/** Whether the text lacks typographic quotes and spaces, which our parser corrects and protobuf's does not. */
function isPlain(text: string): boolean {
  return /^[\0-\x7f]*$/.test(text);
}

export const open: OpenTarget = () => ({
  parsers: {
    text: { seeds: TEXTS, tokens: TOKENS, maxLength: 64 << 10, check: checkText },
    json: {
      seeds: [
        ...TEXTS.map((text) => jsonOf(read(text)) as string),
        '{"maxBatchSize":"8","input":[{"dataType":"type_fp32"}]}',
      ],
      tokens: TOKENS,
      maxLength: 64 << 10,
      check: checkJson,
    },
    saved: { seeds: ['a “b”\r\nc\rd'], check: checkSavedText },
    oldHeader: {
      seeds: [
        'id: 18446744073709551615 flags: 1 correlation_id: 2 batch_size: 1',
        'input { name: "x" dims: [2, 3] batch_byte_size: 24 shared_memory { name: "r" offset: 1 byte_size: 24 } }',
        'output [{ name: "y" cls { count: 1 } }, <name: "z">]',
      ],
      tokens: TOKENS,
      maxLength: 16 << 10,
      check: checkOldHeader,
    },
  },
});
