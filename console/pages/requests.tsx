import type { RecentRequests } from '../../ts/protocol/status.js';
import { useAction } from '../action.js';
import { call } from '../api.js';
import { Card, Failure, NoData } from '../components/basics.js';
import { usePoll } from '../poll.js';
import { RequestList } from './request-list.js';

export function RequestsPage() {
  const { data, error } = usePoll<RecentRequests>('/v2/requests');
  if (!data) return <NoData error={error} />;
  return (
    <>
      <div class="page-head">
        <div>
          <h1>Requests</h1>
          <p class="muted">The slowest recent requests, and the latest failures. No tensor data is kept.</p>
        </div>
      </div>
      <RequestList requests={data.requests} />
      <Card title="Logging and tracing">
        {data.access.settings ? <p class="muted">You cannot switch these: {data.access.settings}.</p> : <Switches />}
      </Card>
    </>
  );
}

function Switches() {
  const log = usePoll<{ log_requests?: boolean }>('/v2/logging');
  const trace = usePoll<{ trace_level: string[]; trace_rate: string }>('/v2/trace/setting');
  const action = useAction(() => {
    log.refresh();
    trace.refresh();
  });
  const toggle = (label: string, isOn: boolean, path: string, body: object) => (
    <button
      type="button"
      role="switch"
      class="switch"
      aria-checked={isOn}
      onClick={() => action.run(() => call(path, { body }))}
    >
      {label}
    </button>
  );
  if (!log.data || !trace.data) return <p class="muted">Loading…</p>;
  const logs = Boolean(log.data.log_requests);
  const traces = !trace.data.trace_level.includes('OFF');
  const rate = trace.data.trace_rate;
  return (
    <div class="stack">
      {toggle('Log one line for each request', logs, '/v2/logging', { log_requests: !logs })}
      {toggle(rate === '1' ? 'Trace every request' : `Trace one request in ${rate}`, traces, '/v2/trace/setting', {
        trace_level: [traces ? 'OFF' : 'TIMESTAMPS'],
      })}
      <Failure message={action.error} />
    </div>
  );
}
