import { useRef } from 'preact/hooks';
import { modelPath } from '../../../ts/client/http.js';
import { formatAge } from '../../../ts/protocol/figures.js';
import type { ModelDetails, RecentRequests } from '../../../ts/protocol/status.js';
import { useAction } from '../../action.js';
import { call, controlModel } from '../../api.js';
import { Failure, NoData, StateBadge } from '../../components/basics.js';
import { usePoll } from '../../poll.js';
import { MODEL_TABS, type ModelTab, modelLink } from '../../route.js';
import { TryIt } from '../../try/try-it.js';
import { RequestList } from '../request-list.js';
import { ActivityTab } from './activity.js';
import { ConfigTab } from './config.js';
import { Diagnostics } from './diagnostics.js';

export function ModelPage({ name, tab }: { name: string; tab: ModelTab }) {
  const { data: model, error, refresh } = usePoll<ModelDetails>(`${modelPath(name)}/status`);
  const control = useAction(refresh);
  if (!model) return <NoData error={error} />;
  const { serving, diagnostics, access } = model;
  const errors = diagnostics.filter(({ severity }) => severity === 'error');
  return (
    <>
      <div class="page-head">
        <div>
          <div class="row">
            <h1>{name}</h1>
            <StateBadge model={model} />
          </div>
          <Summary model={model} />
        </div>
        {access.model_control && !serving && model.loads_on_demand && (
          // In lazy mode a request for its metadata loads a model, which any key may make.
          <button
            type="button"
            class="primary"
            aria-disabled={control.isBusy}
            onClick={() => control.run(() => call(modelPath(name)))}
          >
            {control.isBusy ? 'Working…' : 'Load'}
          </button>
        )}
        {!access.model_control && (
          <Controls
            model={model}
            isBusy={control.isBusy}
            onAction={(action) => control.run(() => controlModel(name, action))}
          />
        )}
      </div>
      {/* A failed load's own diagnostics say it better. */}
      {!control.error?.includes(errors[0]?.message ?? '\0') && <Failure message={control.error} />}
      {errors.length > 0 && (
        <Diagnostics title={serving ? 'The last reload failed' : 'Why it did not load'} diagnostics={errors} />
      )}
      {!serving && access.model_control && !model.loads_on_demand && (
        <p class="muted">You cannot load it from here: {access.model_control}.</p>
      )}
      {!serving && model.state === 'unloaded' && <p class="card empty">This model is not loaded.</p>}
      {serving && (
        <>
          <nav class="tabs" aria-label="This model">
            {Object.entries(MODEL_TABS).map(([key, title]) => (
              <a key={key} href={modelLink(name, key as ModelTab)} aria-current={key === tab ? 'page' : undefined}>
                {title}
              </a>
            ))}
          </nav>
          {tab === 'activity' && <ActivityTab model={model} serving={serving} onChange={refresh} />}
          {tab === 'try' && <TryIt model={model} serving={serving} />}
          {tab === 'config' && <ConfigTab model={model} serving={serving} />}
          {tab === 'requests' && <RequestsTab name={name} />}
        </>
      )}
    </>
  );
}

function Summary({ model: { platform, serving, called_by } }: { model: ModelDetails }) {
  if (!serving) return null;
  const { instances, max_batch_size, loaded_ms } = serving;
  const devices = [...new Set(instances)].map(
    (device) => `${instances.filter((it) => it === device).length} × ${device}`,
  );
  const batching = max_batch_size > 1 ? [`batches of up to ${max_batch_size}`] : [];
  return (
    <p class="muted">
      {[platform, ...devices, ...batching, `loaded ${formatAge((Date.now() - loaded_ms) / 1000)} ago`].join(' · ')}
      {called_by.map((caller, at) => (
        <span key={caller}>
          {at === 0 ? ' · a step of ' : ', '}
          <a href={modelLink(caller)}>{caller}</a>
        </span>
      ))}
    </p>
  );
}

function Controls({
  model,
  isBusy,
  onAction,
}: {
  model: ModelDetails;
  isBusy: boolean;
  onAction(action: 'load' | 'unload'): void;
}) {
  const dialog = useRef<HTMLDialogElement>(null);
  const { name, serving, called_by } = model;
  const unload = () => {
    dialog.current?.close();
    onAction('unload');
  };
  return (
    <div class="row">
      <button type="button" class={serving ? '' : 'primary'} aria-disabled={isBusy} onClick={() => onAction('load')}>
        {isBusy ? 'Working…' : serving ? 'Reload if changed' : 'Load'}
      </button>
      {serving && (
        <button type="button" aria-disabled={isBusy} onClick={() => dialog.current?.showModal()}>
          Unload
        </button>
      )}
      <dialog ref={dialog} aria-label="Confirm the unload">
        <div class="stack">
          <h2>Unload {name}?</h2>
          <p>
            Its requests in flight finish, and new ones are refused.
            {called_by.length > 0 && ` The pipelines that call it are unloaded too: ${called_by.join(', ')}.`}
          </p>
          <div class="row">
            <button type="button" onClick={() => dialog.current?.close()}>
              Cancel
            </button>
            <button type="button" class="danger" onClick={unload}>
              Unload it
            </button>
          </div>
        </div>
      </dialog>
    </div>
  );
}

function RequestsTab({ name }: { name: string }) {
  const { data, error } = usePoll<RecentRequests>('/v2/requests');
  if (!data) return <NoData error={error} />;
  return <RequestList requests={data.requests.filter(({ spans }) => spans.some(({ model }) => model === name))} />;
}
