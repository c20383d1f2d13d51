import type { SpanRecord, TraceRecord } from '../../native/addon.js';
import { toError } from '../../native/errors.js';
import type { RecentRequest, RequestSpan } from '../../protocol/status.js';
import { ownRun } from '../../telemetry/tracing/exporter.js';

/** A trace as the status API gives it. Without `showsMessages`, a failure has only its code. */
export function describeRequest(trace: TraceRecord, showsMessages: boolean): RecentRequest {
  const arrived = trace.spans[0]?.start ?? 0n;
  const range = (start: bigint, end: bigint) => ({ start_ms: toMs(start - arrived), end_ms: toMs(end - arrived) });
  const describeSpan = (span: SpanRecord, position: number): RequestSpan => {
    const { error } = span;
    const run = ownRun(trace, position);
    return {
      parent: span.parent ?? null,
      model: span.modelName,
      version: span.modelVersion ?? null,
      ...range(span.start, span.end),
      is_unfinished: span.isUnfinished,
      queue: run ? range(run.queueStart, run.computeStart) : null,
      compute: run ? range(run.computeStart, run.computeEnd) : null,
      batch_size: run?.batchRows ?? null,
      error: error ? { code: error.code, message: showsMessages ? toError(error).message : null } : null,
    };
  };
  return {
    id: trace.callId,
    request_id: trace.requestId,
    protocol: trace.protocol,
    arrived_ms: Math.round(toMs(arrived)),
    spans: trace.spans.map(describeSpan) as RecentRequest['spans'],
  };
}

function toMs(nanoseconds: bigint): number {
  return Number(nanoseconds / 1000n) / 1000;
}
