/** Turns an uploaded image or form into the JSON of `generate`, so that it takes the usual request path. */

import { MIMEType } from 'node:util';
import { invalid, messageOf } from '../../base/errors.js';
import { show } from '../../base/rules.js';
import type { ModelMetadataAndConfig } from '../../models/plan/description.js';
import type { ProtocolService } from '../../service/service.js';
import type { HttpRequest } from './messages.js';
import { HttpError } from './reply.js';

/** The parser runs on the event loop, so the number of parts and the size of their headers are limited before it. */
const MAX_PARTS = 256;
const MAX_PART_HEADER_BYTES = 8 << 10;

const UPLOAD_TYPE = /^(?:image\/|multipart\/form-data)/i;
const JSON_LITERAL = /^(?:true|false|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:e[+-]?\d+)?)$/i;

/** A form's text or file, or a member of the query string. A raw body is a file with no name. */
type Field = [name: string, value: string | Buffer];

export function isUpload({ headers }: HttpRequest): boolean {
  return UPLOAD_TYPE.test(headers['content-type'] ?? '');
}

export async function uploadToJson(
  request: HttpRequest,
  body: Buffer,
  service: ProtocolService,
  to: { model: string; version?: string | undefined; dialect: string },
): Promise<Buffer> {
  // No image or form begins as a JSON object does, so this is JSON under the wrong type.
  if (/^\s*\{/.test(body.toString('latin1', 0, 256))) return body;
  if (!to.dialect.startsWith('generate'))
    throw invalid(`this route takes no image or form; send it to /v2/models/${to.model.slice(0, 200)}/generate`);
  const { url = '', headers } = request;
  const type = headers['content-type'] ?? '';
  const sent: Field[] = /^image/i.test(type) ? [['', body]] : await parseForm(body, type);
  const query = url.includes('?') ? new URLSearchParams(url.slice(url.indexOf('?'))) : [];
  const model = await service.describe(to.model, to.version);
  return encodeFields(assignFiles([...sent, ...query], to.model, model), model);
}

async function parseForm(body: Buffer, type: string): Promise<Field[]> {
  checkParts(body, readBoundary(type));
  // Loading undici takes tens of milliseconds, and most servers never see a form.
  const { Response } = await import('undici');
  const form = await new Response(body, { headers: { 'content-type': type } }).formData().catch((error) => {
    throw invalid(`the body is not a multipart form: ${messageOf(error.cause ?? error)}`);
  });
  const fields: Field[] = [];
  for (const [name, value] of form) {
    if (typeof value === 'string') fields.push([name, value]);
    // A browser sends an empty file with no name for a file input that was left blank.
    else if (value.size > 0 || value.name) fields.push([name, Buffer.from(await value.arrayBuffer())]);
  }
  return fields;
}

function readBoundary(type: string): string {
  const boundary = /^multipart\/form-data\s*;/i.test(type) && new MIMEType(type).params.get('boundary');
  if (boundary && boundary.length <= 70) return boundary;
  const problem = "the form's Content-Type has no boundary of 1 to 70 characters";
  throw invalid(`${problem}; do not set that header yourself, since curl and fetch add it`);
}

function checkParts(body: Buffer, boundary: string): void {
  const delimiter = `--${boundary}`;
  for (let at = body.indexOf(delimiter), parts = 1; at !== -1; at = body.indexOf(delimiter, at), parts++) {
    at += delimiter.length;
    if (body.toString('latin1', at, at + 2) === '--') return;
    if (parts > MAX_PARTS) throw new HttpError(413, `the form has over ${MAX_PARTS} parts; send JSON instead`);
    if (!body.subarray(at, at + MAX_PART_HEADER_BYTES).includes('\r\n\r\n'))
      throw invalid(`the headers of the form's part ${parts} do not end within ${MAX_PART_HEADER_BYTES} bytes`);
  }
}

/** Names each file for the input that it goes to: that of its own name, or else the only one that is still missing. */
function assignFiles(fields: Field[], modelName: string, { inputs, optionalInputs }: ModelMetadataAndConfig): Field[] {
  const candidates = inputs.filter(({ datatype }) => datatype === 'BYTES').map(({ name }) => name);
  const missing = candidates.filter((name) => !optionalInputs.includes(name) && fields.every(([key]) => key !== name));
  return fields.map(([name, value]) => {
    if (typeof value === 'string' || candidates.includes(name)) return [name, value];
    if (missing.length === 1) return [missing.pop() as string, value];
    if (candidates.length === 0)
      throw invalid(`model '${modelName}' has no BYTES input to take a file; put an image step before it`);
    const problem = `model '${modelName}' has no one input for ${name ? `the file ${show(name)}` : 'the image'}`;
    throw invalid(`${problem}; send a form with one field for each of ${show(candidates)}`);
  });
}

/** Writes the fields as a JSON object. Those of one name become a list. */
function encodeFields(fields: Field[], { inputs }: ModelMetadataAndConfig): Buffer {
  const members = new Map<string, string[]>();
  for (const [name, value] of fields) {
    const isText = name === 'id' || inputs.some((input) => input.name === name && input.datatype === 'BYTES');
    const values = members.get(name) ?? [];
    members.set(name, values);
    if (typeof value !== 'string') values.push(`{"b64":"${value.toString('base64')}"}`);
    else values.push(!isText && JSON_LITERAL.test(value) ? value.toLowerCase() : JSON.stringify(value));
  }
  const print = ([name, values]: [string, string[]]) =>
    `${JSON.stringify(name)}:${values.length === 1 ? values[0] : `[${values}]`}`;
  return Buffer.from(`{${[...members].map(print)}}`);
}
