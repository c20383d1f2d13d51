import { useState } from 'preact/hooks';
import { formatAge, formatDuration } from '../../ts/protocol/figures.js';
import type { RecentRequest, RequestSpan, TimeRange } from '../../ts/protocol/status.js';
import { Badge, Card, Choice, Message } from '../components/basics.js';
import { modelLink } from '../route.js';

const KINDS = { all: 'All', slow: 'Slow', failed: 'Failed' };

export function RequestList({ requests }: { requests: readonly RecentRequest[] }) {
  const [kind, setKind] = useState<keyof typeof KINDS>('all');
  const [query, setQuery] = useState('');
  // The list stands still while a request is open, or newer ones would push it away.
  const [open, setOpen] = useState<{ request: RecentRequest; among: readonly RecentRequest[] }>();
  const all = open?.among ?? requests;
  const shown = all.filter(({ id, request_id, spans }) => {
    const text = [id, request_id, ...spans.map(({ model }) => model)].join(' ').toLowerCase();
    return (
      (kind === 'all' || (kind === 'failed') === Boolean(spans[0].error)) && text.includes(query.trim().toLowerCase())
    );
  });
  const filters = (
    <div class="row">
      <Choice label="Which requests" options={KINDS} value={kind} onChange={setKind} />
      <input
        type="search"
        aria-label="Filter the requests"
        placeholder="Filter by request id or model"
        value={query}
        onInput={(event) => setQuery(event.currentTarget.value)}
      />
    </div>
  );
  return (
    <Card title="Slow and failed requests" aside={filters}>
      {shown.length === 0 && (
        <p class="empty">{all.length > 0 ? 'No request matches.' : 'No request has failed, or taken 10 ms or more.'}</p>
      )}
      <ul class="requests">
        {shown.map((request) => {
          const isOpen = request === open?.request;
          const { model, version, end_ms, error } = request.spans[0];
          return (
            <li key={`${request.id} ${model} ${end_ms}`}>
              <button
                type="button"
                aria-expanded={isOpen}
                onClick={() => setOpen(isOpen ? undefined : { request, among: all })}
              >
                <span class="request-model">
                  {model || 'no model'} {version && <span class="muted">v{version}</span>}
                </span>
                <span>
                  <Badge tone={error ? 'bad' : 'busy'}>{error?.code ?? 'slow'}</Badge>
                </span>
                <span class="mono muted detail">{request.id}</span>
                <span class="number">{formatDuration(end_ms)}</span>
                <span class="number muted detail">{formatAge((Date.now() - request.arrived_ms) / 1000)} ago</span>
              </button>
              {isOpen && <RequestDetails request={request} />}
            </li>
          );
        })}
      </ul>
      {open && <p class="card-foot muted">The list is paused while a request is open.</p>}
    </Card>
  );
}

function RequestDetails({ request: { id, request_id, protocol, arrived_ms, spans } }: { request: RecentRequest }) {
  const { error, end_ms: totalMs } = spans[0];
  const facts = {
    'X-Request-Id': id,
    'Id in the body': request_id,
    Protocol: protocol,
    Arrived: new Date(arrived_ms).toLocaleString([], { hourCycle: 'h23' }),
  };
  return (
    <div class="request-details stack">
      <dl class="facts">
        {Object.entries(facts).map(
          ([name, value]) =>
            value && (
              <div key={name}>
                <dt>{name}</dt>
                <dd>{value}</dd>
              </div>
            ),
        )}
      </dl>
      {error && (
        <p class="failure">
          <Message
            text={
              error.message ?? `${error.code}. The message may quote the caller's input, so it needs a control key.`
            }
          />
        </p>
      )}
      <ol class="timeline" aria-label="Timeline">
        {inTreeOrder(spans, null, 0).map(({ span, depth }, at) => (
          <SpanRow key={at} span={span} depth={depth} totalMs={totalMs} />
        ))}
      </ol>
      <p class="legend">
        <span class="queue">Queue</span> <span class="compute">Compute</span>
      </p>
    </div>
  );
}

function inTreeOrder(
  spans: readonly RequestSpan[],
  parent: number | null,
  depth: number,
): { span: RequestSpan; depth: number }[] {
  return spans.flatMap((span, at) =>
    span.parent === parent ? [{ span, depth }, ...inTreeOrder(spans, at, depth + 1)] : [],
  );
}

function SpanRow({ span, depth, totalMs }: { span: RequestSpan; depth: number; totalMs: number }) {
  const length = ({ start_ms, end_ms }: TimeRange) => end_ms - start_ms;
  const percent = (ms: number) => `${(100 * ms) / (totalMs || 1)}%`;
  const stretch = (kind: string, range: TimeRange | null) =>
    range && <span class={kind} style={{ left: percent(range.start_ms), width: percent(length(range)) }} />;
  const { model, queue, compute, batch_size, error, is_unfinished } = span;
  const notes = [
    queue && `queue ${formatDuration(length(queue))}`,
    compute && `compute ${formatDuration(length(compute))}`,
    batch_size && batch_size > 1 && `batch of ${batch_size}`,
    error && 'failed',
    is_unfinished && 'unfinished',
  ];
  return (
    <li>
      <span style={{ paddingLeft: `${depth}em` }}>
        {model && <a href={modelLink(model)}>{model}</a>}
        <span class="subline">{notes.filter(Boolean).join(' · ')}</span>
      </span>
      <span class="track" aria-hidden="true">
        {stretch(error ? 'whole failed' : 'whole', span)}
        {stretch('queue', queue)}
        {stretch('compute', compute)}
      </span>
      <span class="number">{formatDuration(length(span))}</span>
    </li>
  );
}
