/** Traces as OpenTelemetry spans, sent as OTLP's JSON over HTTP. Spans and attributes have Triton's names. */

import { randomBytes } from 'node:crypto';
import { messageOf } from '../../base/errors.js';
import { MANIFEST } from '../../base/package.js';
import type { TraceRecord } from '../../native/addon.js';
import { toError } from '../../native/errors.js';
import type { TraceOptions } from '../../options/trace.js';
import { type TraceSink, timestamps } from './exporter.js';

const TIMEOUT_MS = 5000;
// OTLP's numbers for two kinds of span, and for the status of one that failed.
const INTERNAL = 1;
const SERVER = 2;
const ERROR = 2;

export function otlpSink(options: TraceOptions, env = process.env): TraceSink {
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
  return async (traces) => {
    const body = JSON.stringify({
      resourceSpans: [{ resource, scopeSpans: [{ scope, spans: traces.flatMap(spans) }] }],
    });
    const response = await fetch(url, { method: 'POST', headers, body, signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(
      (error) => Promise.reject(new Error(`${url} cannot be reached: ${messageOf(error.cause ?? error)}`)),
    );
    const reply = await response.text();
    if (!response.ok) throw new Error(`${url} answered ${response.status}: ${reply.slice(0, 200)}`);
  };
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
  const { modelName, run, error } = trace;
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
  const events = (isCompute: boolean) =>
    timestamps(trace)
      .filter(([name]) => name.startsWith('COMPUTE') === isCompute)
      .map(([name, time]) => ({ name, timeUnixNano: String(time) }));
  const status = error && { code: ERROR, message: toError(error).message };
  const root = span('InferRequest', caller, trace.start, trace.end, {
    kind: SERVER,
    status,
    attributes: attributes({ 'nereid.protocol': trace.protocol, 'error.type': error?.code }),
  });
  const model = span(modelName, root.spanId, trace.start, trace.end, {
    status,
    events: events(false),
    attributes: attributes({
      'triton.model_name': modelName,
      'triton.model_version': Number(trace.modelVersion),
      'triton.request_id': trace.requestId,
    }),
  });
  if (!run) return [root, model];
  const batch = { events: events(true), attributes: attributes({ 'nereid.batch_size': run.batchRows }) };
  return [
    root,
    model,
    span('queue', model.spanId, run.queueStart, run.computeStart),
    span('compute', model.spanId, run.computeStart, run.computeEnd, batch),
  ];
}
