import { formatDuration, formatNumber } from '../../../ts/protocol/figures.js';
import type { ActivityHistory, ModelDetails, PeriodStats, ServingStatus } from '../../../ts/protocol/status.js';
import { Card, Message, Stat } from '../../components/basics.js';
import { Chart, COLORS } from '../../components/chart.js';
import { PipelineGraph } from './pipeline.js';
import { Versions } from './versions.js';

export function ActivityTab({
  model,
  serving,
  onChange,
}: {
  model: ModelDetails;
  serving: ServingStatus;
  onChange(): void;
}) {
  const { activity } = model;
  const { steps, bottleneck, history } = serving;
  if (!activity) return null;
  const isPipeline = steps.length > 0;
  const finding = bottleneck && (
    <p class="advice">
      <strong>{bottleneck.finding}</strong> <Message text={bottleneck.advice} />
    </p>
  );
  return (
    <>
      <dl class="stats six">
        <Stat
          label="Requests a second"
          value={formatNumber(activity.requests_per_second)}
          note={`${formatNumber(activity.total_requests)} in all`}
        />
        <Stat
          label="Errors in a minute"
          value={formatNumber(activity.failures)}
          note={`${formatNumber(activity.total_failures)} in all`}
          isBad={activity.failures > 0}
        />
        <Stat label="p50" value={formatDuration(activity.p50_ms)} note="last minute" />
        <Stat label="p99" value={formatDuration(activity.p99_ms)} note="last minute" />
        <Stat
          label="Queue"
          value={formatDuration(activity.queue_ms)}
          note={isPipeline ? 'mean, over all steps' : `mean, ${formatNumber(activity.pending)} waiting`}
        />
        <Stat
          label="Compute"
          value={formatDuration(activity.compute_ms)}
          note={isPipeline ? 'mean, over all steps' : 'mean'}
        />
      </dl>
      {isPipeline ? (
        <Card
          title="Pipeline"
          aside={
            <p class="legend">
              <span class="queue">Queue</span> <span class="compute">Compute</span>
            </p>
          }
        >
          <PipelineGraph steps={steps} slowest={bottleneck?.step} />
          {finding ?? <p class="muted">Each step's time appears with the first request.</p>}
        </Card>
      ) : (
        finding
      )}
      <Charts history={history} hasBatches={!isPipeline} />
      <Versions model={model} serving={serving} onChange={onChange} />
    </>
  );
}

function Charts({
  history: { end_ms, interval_seconds, intervals },
  hasBatches,
}: {
  history: ActivityHistory;
  hasBatches: boolean;
}) {
  const times = intervals.map((_, at) => end_ms / 1000 - (intervals.length - 1 - at) * interval_seconds);
  const line = (label: string, color: string, key: keyof PeriodStats) => ({
    label,
    color,
    values: intervals.map((it) => it[key]),
  });
  const all = {
    label: 'All',
    color: COLORS.teal,
    values: intervals.map(({ requests }) => requests / interval_seconds),
  };
  // A red line along the axis would look like trouble, so it is drawn only around failures.
  const isNearFailure = (at: number) =>
    intervals.slice(Math.max(at - 1, 0), at + 2).some(({ failures }) => failures > 0);
  const failures = intervals.map(({ failures }, at) => (isNearFailure(at) ? failures / interval_seconds : null));
  return (
    <div class={hasBatches ? 'columns' : 'columns three'}>
      <Chart
        title="Requests a second"
        times={times}
        format={formatNumber}
        series={[all, { label: 'Failed', color: COLORS.red, values: failures }]}
      />
      <Chart
        title="Latency"
        times={times}
        format={formatDuration}
        series={[line('p50', COLORS.teal, 'p50_ms'), line('p99', COLORS.violet, 'p99_ms')]}
      />
      <Chart
        title="Queue and compute"
        times={times}
        format={formatDuration}
        series={[line('Queue', COLORS.amber, 'queue_ms'), line('Compute', COLORS.teal, 'compute_ms')]}
      />
      {hasBatches && (
        <Chart
          title="Batch size"
          times={times}
          format={formatNumber}
          series={[line('Rows', COLORS.violet, 'batch_size')]}
        />
      )}
    </div>
  );
}
