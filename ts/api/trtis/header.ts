/** Converts the header `NV-InferRequest` from protobuf's text format to its JSON. */

import { DiagnosticCollector } from '../../base/diagnostic.js';
import { invalid } from '../../base/errors.js';
import { suggest } from '../../base/suggest.js';
import { ConfigSyntaxError, tokenize } from '../../config/lexer.js';
import { readScalar } from '../../config/scalars.js';
import { type FieldNode, parseFields, type ValueNode } from '../../config/syntax.js';

/** A field's type: a scalar type's name, or a nested message's fields. */
type FieldType = string | MessageSchema;

/** A message's fields by name. A type in `[ ]` marks a repeated field. */
interface MessageSchema {
  [name: string]: FieldType | [FieldType];
}

const SHARED_MEMORY: MessageSchema = { name: 'string', offset: 'uint64', byte_size: 'uint64' };

const HEADER: MessageSchema = {
  id: 'uint64',
  flags: 'uint32',
  correlation_id: 'uint64',
  batch_size: 'uint32',
  input: [{ name: 'string', dims: ['int64'], batch_byte_size: 'uint64', shared_memory: SHARED_MEMORY }],
  output: [{ name: 'string', cls: { count: 'uint32' }, shared_memory: SHARED_MEMORY }],
};

const EXAMPLE = 'batch_size: 1 input { name: "x" } output { name: "y" }';

/** Parses the header into protobuf's JSON, in which 64-bit integers are strings. */
export function readInferHeader(text: string | undefined, maxDepth?: number): { id?: string } {
  if (!text) throw invalid(`the header NV-InferRequest is missing; send one such as ${EXAMPLE}`);
  try {
    const tokens = tokenize(text, (line, column) => ({ file: '', line, column }), new DiagnosticCollector());
    return readMessage(parseFields(tokens, maxDepth), HEADER);
  } catch (error) {
    if (!(error instanceof ConfigSyntaxError)) throw error;
    throw invalid(`NV-InferRequest, column ${error.at.column}: ${error.message}; ${error.fix ?? `write ${EXAMPLE}`}`);
  }
}

function readMessage(nodes: FieldNode[], fields: MessageSchema): Record<string, unknown> {
  const message: Record<string, unknown> = {};
  for (const { name: token, values, isList } of nodes) {
    const { text: name, at } = token;
    const type = Object.hasOwn(fields, name) ? fields[name] : undefined;
    if (!type) throw new ConfigSyntaxError(at, `unknown field \`${name}\``, suggest(name, Object.keys(fields)));
    if (Array.isArray(type)) {
      message[name] ??= [];
      (message[name] as unknown[]).push(...values.map((value) => readValue(value, type[0], name)));
    } else if (isList || name in message) {
      throw new ConfigSyntaxError(at, `\`${name}\` takes one value`, 'give it once, with no `[ ]`');
    } else {
      message[name] = readValue(values[0] as ValueNode, type, name);
    }
  }
  return message;
}

function readValue(node: ValueNode, type: FieldType, name: string): unknown {
  if (typeof type !== 'string') {
    if (node.kind === 'block') return readMessage(node.fields, type);
    throw new ConfigSyntaxError(
      node.at,
      `\`${name}\` takes a block`,
      `write \`${name} { ${Object.keys(type)[0]}: … }\``,
    );
  }
  if (node.kind === 'block') throw new ConfigSyntaxError(node.at, `\`${name}\` takes a ${type}, not a block`);
  const report = new DiagnosticCollector();
  const value = readScalar(node, type, name, report);
  const [error] = report.errors;
  if (error) throw new ConfigSyntaxError(node.at, error.message, error.fix ?? undefined);
  return typeof value === 'bigint' ? String(value) : value;
}
