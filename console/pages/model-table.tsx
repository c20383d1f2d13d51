import { useState } from 'preact/hooks';
import { formatDuration, formatNumber } from '../../ts/protocol/figures.js';
import type { Activity, ModelSummary } from '../../ts/protocol/status.js';
import { Card, Message, Scroller, StateBadge } from '../components/basics.js';
import { Sparkline } from '../components/sparkline.js';
import { modelLink } from '../route.js';

const PAGE_SIZE = 50;

type Figure = Exclude<keyof Activity, 'trend'>;

/** `isDetail` marks the columns that a phone has no room for. */
const COLUMNS: { key: Figure; title: string; format: typeof formatNumber; isDetail?: boolean }[] = [
  { key: 'requests_per_second', title: 'Req/s', format: formatNumber },
  { key: 'failures', title: 'Errors', format: formatNumber },
  { key: 'p50_ms', title: 'p50', format: formatDuration, isDetail: true },
  { key: 'p99_ms', title: 'p99', format: formatDuration },
  { key: 'queue_ms', title: 'Queue', format: formatDuration, isDetail: true },
  { key: 'pending', title: 'Waiting', format: formatNumber, isDetail: true },
  { key: 'batch_size', title: 'Batch', format: formatNumber, isDetail: true },
];

const STATE_ORDER: ModelSummary['state'][] = ['failed', 'loading', 'unloading', 'ready', 'unloaded'];

type SortKey = Figure | 'name' | 'state';

/** A figure sorts from the largest down. Ties keep the server's order, which is by name. */
function rank({ state, activity }: ModelSummary, key: SortKey): number {
  if (key === 'name') return 0;
  return key === 'state' ? STATE_ORDER.indexOf(state) : -(activity?.[key] ?? -1);
}

export function ModelTable({ models }: { models: readonly ModelSummary[] }) {
  const [query, setQuery] = useState('');
  const [sortKey, setSortKey] = useState<SortKey>('state');
  const [chosenPage, setPage] = useState(0);
  const words = query.toLowerCase().split(/\s+/);
  const matching = models
    .filter(({ name, state, platform }) =>
      words.every((word) => `${name} ${state} ${platform ?? ''}`.toLowerCase().includes(word)),
    )
    .sort((a, b) => rank(a, sortKey) - rank(b, sortKey));
  const lastPage = Math.max(0, Math.ceil(matching.length / PAGE_SIZE) - 1);
  const page = Math.min(chosenPage, lastPage);
  const shown = matching.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE);
  const heading = (key: SortKey, title: string, classes = '') => (
    <th
      key={key}
      scope="col"
      class={classes}
      aria-sort={key !== sortKey ? undefined : classes.includes('number') ? 'descending' : 'ascending'}
    >
      <button
        type="button"
        onClick={() => {
          setSortKey(key);
          setPage(0);
        }}
      >
        {title}
      </button>
    </th>
  );
  const search = (
    <input
      type="search"
      aria-label="Filter the models"
      placeholder="Filter by name, state or backend"
      value={query}
      onInput={(event) => {
        setQuery(event.currentTarget.value);
        setPage(0);
      }}
    />
  );
  return (
    <Card title="Models" aside={search}>
      <Scroller label="The table of models">
        <table class="models">
          <thead>
            <tr>
              {heading('name', 'Model')}
              {heading('state', 'State', 'detail')}
              <th scope="col" class="detail">
                Last minute
              </th>
              {COLUMNS.map(({ key, title, isDetail }) => heading(key, title, isDetail ? 'number detail' : 'number'))}
            </tr>
          </thead>
          <tbody>
            {shown.map((model) => (
              <ModelRow key={model.name} model={model} />
            ))}
          </tbody>
        </table>
      </Scroller>
      {shown.length === 0 && (
        <p class="empty">{models.length > 0 ? 'No model matches.' : 'The repository has no models.'}</p>
      )}
      <div class="card-foot">
        <span class="muted">Req/s is over 10 seconds, and Waiting is now. The other figures are over a minute.</span>
        {lastPage > 0 && (
          <nav class="row" aria-label="Pages of models">
            <span>
              {formatNumber(page * PAGE_SIZE + 1)}–{formatNumber(page * PAGE_SIZE + shown.length)} of{' '}
              {formatNumber(matching.length)}
            </span>
            <button type="button" aria-disabled={page === 0} onClick={() => setPage(Math.max(page - 1, 0))}>
              Previous
            </button>
            <button type="button" aria-disabled={page === lastPage} onClick={() => setPage(page + 1)}>
              Next
            </button>
          </nav>
        )}
      </div>
    </Card>
  );
}

function ModelRow({ model }: { model: ModelSummary }) {
  const { name, state, platform, problem, versions, traffic, activity } = model;
  const served = versions.map((version) =>
    traffic ? `v${version} ${formatNumber(traffic[version])}%` : `v${version}`,
  );
  return (
    <tr>
      <th scope="row">
        <a href={modelLink(name)}>{name}</a>
        <span class="subline">
          <span class="narrow-only">
            <StateBadge model={model} />{' '}
          </span>
          {state === 'ready' && [platform, ...served].join(' · ')}
        </span>
      </th>
      <td class="detail">
        <StateBadge model={model} />
      </td>
      {activity ? (
        <>
          <td class="detail">
            <Sparkline values={activity.trend} />
          </td>
          {COLUMNS.map(({ key, format, isDetail }) => (
            <td
              key={key}
              class={['number', isDetail && 'detail', key === 'failures' && activity.failures && 'bad-text']
                .filter(Boolean)
                .join(' ')}
            >
              {format(activity[key])}
            </td>
          ))}
        </>
      ) : (
        <td colSpan={COLUMNS.length + 1} class="problem">
          <span class="reason">
            <Message text={problem?.split('\n')[0] ?? ''} />
          </span>
        </td>
      )}
    </tr>
  );
}
