/** Traces as OpenTelemetry spans, sent as OTLP's JSON over HTTP. Spans and attributes have Triton's names. */

import { randomBytes } from 'node:crypto';
import { setTimeout } from 'node:timers/promises';
import { messageOf } from '../../base/errors.js';
import type { Logger } from '../../base/logger.js';
import { MANIFEST } from '../../base/package.js';
import { readRetryAfter } from '../../base/retry-after.js';
import type { SpanRecord, TraceRecord } from '../../native/addon.js';
import { toError } from '../../native/errors.js';
import type { TraceOptions } from '../../options/trace.js';
import { ownRun, type TraceSink, timestamps } from './exporter.js';

const TIMEOUT_MS = 5000;
const MAX_ATTEMPTS = 6;
const FIRST_RETRY_MS = 1000;
const MAX_RETRY_MS = 5 * 60_000;
/** The statuses that OTLP has a client retry. It forbids retrying any other. */
const RETRIED_STATUSES = [429, 502, 503, 504];
// OTLP's numbers for two kinds of span, and for the status of one that failed.
const INTERNAL = 1;
const SERVER = 2;
const ERROR = 2;

/** The outcome of one request to the collector. */
interface ExportResult {
  /** Why spans were lost. */
  problem?: string;
  /** Set if the request may be repeated: the delay that the collector asks for, or 0. */
  retryMs?: number;
  /** A remark of a collector that took every span. */
  advice?: string;
}

/** Whether the environment turns OpenTelemetry off. Its specification allows only this spelling, in any case. */
export function isOtelDisabled(env = process.env): boolean {
  return env.OTEL_SDK_DISABLED?.toLowerCase() === 'true';
}

export function otlpSink(options: TraceOptions, logger: Logger, env = process.env): TraceSink {
  if (!isOtelDisabled(env)) checkProtocol(logger, env);
  const base = (env.OTEL_EXPORTER_OTLP_ENDPOINT || 'http://localhost:4318').replace(/\/$/, '');
  const url = options.url ?? (env.OTEL_EXPORTER_OTLP_TRACES_ENDPOINT || `${base}/v1/traces`);
  const given = pairs(env.OTEL_EXPORTER_OTLP_TRACES_HEADERS || env.OTEL_EXPORTER_OTLP_HEADERS);
  const headers = { ...given, 'Content-Type': 'application/json' };
  const resource = {
    attributes: attributes({
      'service.name': 'triton-inference-server',
      ...pairs(env.OTEL_RESOURCE_ATTRIBUTES),
      ...(env.OTEL_SERVICE_NAME && { 'service.name': env.OTEL_SERVICE_NAME }),
      ...options.resource,
    }),
  };
  const scope = { name: 'nereid', version: MANIFEST.version };
  let lastAdvice: string | undefined;
  return async (traces, closing) => {
    const body = JSON.stringify({
      resourceSpans: [{ resource, scopeSpans: [{ scope, spans: traces.flatMap(spans) }] }],
    });
    for (let attempt = 1; ; attempt++) {
      const { problem, retryMs, advice } = await post(url, headers, body);
      if (advice && advice !== lastAdvice) logger.warn(`${url} took the traces, and says: ${advice}`);
      lastAdvice = advice ?? lastAdvice;
      if (!problem) return;
      if (retryMs === undefined || attempt === MAX_ATTEMPTS || closing.aborted) throw new Error(`${url} ${problem}`);
      // The jitter keeps replicas from coming back together.
      const backoffMs = FIRST_RETRY_MS * 2 ** (attempt - 1) * (0.5 + Math.random() / 2);
      const delayMs = Math.min(Math.max(retryMs, backoffMs), MAX_RETRY_MS);
      await setTimeout(delayMs, undefined, { signal: closing, ref: false }).catch(() => {});
    }
  };
}

/** It only warns, since an operator may set the variable for every pod, and a collector's HTTP port takes JSON too. */
function checkProtocol(logger: Logger, env: NodeJS.ProcessEnv): void {
  const name = ['OTEL_EXPORTER_OTLP_TRACES_PROTOCOL', 'OTEL_EXPORTER_OTLP_PROTOCOL'].find((it) => env[it]);
  if (!name || env[name]?.toLowerCase() === 'http/json') return;
  const fix = "name a collector's HTTP port, usually 4318, and set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/json";
  logger.warn(`${name} is '${env[name]}', but traces are sent only as http/json; ${fix}`);
}

async function post(url: string, headers: Record<string, string>, body: string): Promise<ExportResult> {
  try {
    const response = await fetch(url, { method: 'POST', headers, body, signal: AbortSignal.timeout(TIMEOUT_MS) });
    const reply = await response.text();
    if (response.ok) return readPartialSuccess(reply);
    const problem = `answered ${response.status}: ${reply.slice(0, 200)}`;
    if (!RETRIED_STATUSES.includes(response.status)) return { problem };
    return { problem, retryMs: readRetryAfter(response.headers.get('retry-after') ?? '') };
  } catch (error) {
    return { problem: `cannot be reached: ${messageOf((error as Error).cause ?? error)}`, retryMs: 0 };
  }
}

function readPartialSuccess(reply: string): ExportResult {
  try {
    const { rejectedSpans = 0, errorMessage = '' } = JSON.parse(reply).partialSuccess ?? {};
    const message = String(errorMessage).slice(0, 200);
    if (Number(rejectedSpans) > 0) return { problem: `rejected ${rejectedSpans} spans${message && `: ${message}`}` };
    return message ? { advice: message } : {};
  } catch {
    // Some collectors answer a success with no JSON.
    return {};
  }
}

/** Parses the `key=value,key=value` lists in OpenTelemetry's environment variables. */
function pairs(text = ''): Record<string, string> {
  const query = text.replaceAll(/[&+]/g, encodeURIComponent).replaceAll(/\s*([,=])\s*/g, '$1');
  return Object.fromEntries(new URLSearchParams(query.trim().replaceAll(',', '&')));
}

function attributes(values: Record<string, string | number | undefined>): object[] {
  const present = Object.entries(values).filter(([, value]) => value !== undefined && value !== '');
  return present.map(([key, v]) => ({
    key,
    value: typeof v === 'number' ? { intValue: String(v) } : { stringValue: v },
  }));
}

function spans(trace: TraceRecord): object[] {
  const [, traceId = randomBytes(16).toString('hex'), caller] = trace.traceparent?.split('-') ?? [];
  const span = (name: string, parentSpanId: string | undefined, start: bigint, end: bigint, more = {}) => ({
    traceId,
    traceState: trace.tracestate,
    spanId: randomBytes(8).toString('hex'),
    parentSpanId,
    name,
    kind: INTERNAL,
    startTimeUnixNano: String(start),
    endTimeUnixNano: String(end),
    ...more,
  });
  const statusOf = ({ error }: SpanRecord) => error && { code: ERROR, message: toError(error).message };
  const request = trace.spans[0] as SpanRecord;
  const root = span('InferRequest', caller, request.start, request.end, {
    kind: SERVER,
    status: statusOf(request),
    attributes: attributes({
      'nereid.protocol': trace.protocol,
      'nereid.request_id': trace.callId,
      'error.type': request.error?.code,
    }),
  });
  const modelSpanIds: string[] = [];
  const describeModel = (record: SpanRecord, position: number) => {
    const { modelName, modelVersion, parent } = record;
    const run = ownRun(trace, position);
    const events = (isCompute: boolean) =>
      timestamps(record, run)
        .filter(([name]) => name.startsWith('COMPUTE') === isCompute)
        .map(([name, time]) => ({ name, timeUnixNano: String(time) }));
    const model = span(modelName, parent === undefined ? root.spanId : modelSpanIds[parent], record.start, record.end, {
      status: statusOf(record),
      events: events(false),
      attributes: attributes({
        'triton.model_name': modelName,
        'triton.model_version': modelVersion && Number(modelVersion),
        'triton.request_id': trace.requestId,
      }),
    });
    modelSpanIds.push(model.spanId);
    if (!run) return [model];
    const batch = { events: events(true), attributes: attributes({ 'nereid.batch_size': run.batchRows }) };
    return [
      model,
      span('queue', model.spanId, run.queueStart, run.computeStart),
      span('compute', model.spanId, run.computeStart, run.computeEnd, batch),
    ];
  };
  return [root, ...trace.spans.flatMap(describeModel)];
}
