import { formatAge, formatBytes, formatNumber, formatPercent, poolTitle } from '../../ts/protocol/figures.js';
import type { Activity, MachineStatus, ServerStatus } from '../../ts/protocol/status.js';
import { Badge, Bar, Card, NoData, Stat } from '../components/basics.js';
import { usePoll } from '../poll.js';
import { ModelTable } from './model-table.js';

/** The share in use from which a meter warns. */
const NEARLY_FULL = 0.9;

export function OverviewPage() {
  const { data, error } = usePoll<ServerStatus>('/v2/status');
  if (!data) return <NoData error={error} />;
  const { models, ready, problem } = data;
  const count = (state: string) => models.filter((model) => model.state === state).length;
  const sum = (key: keyof Activity & ('requests_per_second' | 'failures' | 'pending')) =>
    models.reduce((total, { activity }) => total + (activity?.[key] ?? 0), 0);
  const failed = count('failed');
  return (
    <>
      <div class="page-head">
        <div>
          <div class="row">
            <h1>Overview</h1>
            <Badge tone={ready ? 'good' : 'bad'}>{ready ? 'ready' : 'not ready'}</Badge>
          </div>
          <p class="muted">
            Nereid {data.version} · up {formatAge(data.uptime_seconds)} · control mode {data.control_mode}
            {problem && ` · ${problem}`}
          </p>
        </div>
      </div>
      <dl class="stats">
        <Stat
          label="Models ready"
          value={`${formatNumber(count('ready'))} of ${formatNumber(models.length)}`}
          note={failed ? `${failed} failed to load` : 'none failed to load'}
        />
        <Stat
          label="Requests a second"
          value={formatNumber(sum('requests_per_second'))}
          note="pipeline steps included"
        />
        <Stat
          label="Errors"
          value={formatNumber(sum('failures'))}
          note="in the last minute"
          isBad={sum('failures') > 0}
        />
        <Stat label="Waiting" value={formatNumber(sum('pending'))} note="in all queues now" />
      </dl>
      <ModelTable models={models} />
      <Machine machine={data.machine} />
    </>
  );
}

function Machine({ machine }: { machine: MachineStatus }) {
  const { cores, cpu_utilization, memory_bytes, gpus, pools } = machine;
  return (
    <div class="columns">
      <Card title="Machine" aside={gpus.length === 0 && <span class="muted">No GPU</span>}>
        <dl class="meters">
          <Meter label="CPU" share={cpu_utilization} text={`${formatPercent(cpu_utilization)} of ${cores} cores`} />
          <MemoryMeter label="Memory" used={machine.used_bytes} capacity={memory_bytes} />
          <MemoryMeter label="This server" used={machine.server_bytes} capacity={memory_bytes} />
          {gpus.flatMap(({ ordinal, name, utilization, used_bytes, memory_bytes }) => [
            <Meter
              key={ordinal}
              label={`GPU ${ordinal}: ${name}`}
              share={utilization ?? 0}
              text={formatPercent(utilization)}
            />,
            <MemoryMeter
              key={`${ordinal} memory`}
              label={`GPU ${ordinal} memory`}
              used={used_bytes}
              capacity={memory_bytes}
            />,
          ])}
        </dl>
      </Card>
      <Card title="Memory pools">
        <dl class="meters">
          {pools.map((pool) => (
            <MemoryMeter
              key={poolTitle(pool)}
              label={poolTitle(pool)}
              used={pool.used_bytes}
              capacity={pool.capacity_bytes}
            />
          ))}
        </dl>
      </Card>
    </div>
  );
}

function MemoryMeter({ label, used, capacity }: { label: string; used: number | null; capacity: number }) {
  const share = (used ?? 0) / (capacity || 1);
  return (
    <Meter
      label={label}
      share={share}
      text={`${formatBytes(used)} of ${formatBytes(capacity)}`}
      isBad={share >= NEARLY_FULL}
    />
  );
}

function Meter({ label, share, text, isBad }: { label: string; share: number; text: string; isBad?: boolean }) {
  return (
    <div>
      <dt>{label}</dt>
      <dd>{text}</dd>
      <dd>
        <Bar share={share} isBad={isBad} />
      </dd>
    </div>
  );
}
