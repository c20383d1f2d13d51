import { useState } from 'preact/hooks';
import { formatDuration, formatNumber } from '../../../ts/protocol/figures.js';
import type { ModelDetails, ServingStatus } from '../../../ts/protocol/status.js';
import { useAction } from '../../action.js';
import { controlModel } from '../../api.js';
import { Card, Failure, Scroller } from '../../components/basics.js';

export function Versions({
  model,
  serving,
  onChange,
}: {
  model: ModelDetails;
  serving: ServingStatus;
  onChange(): void;
}) {
  const { name, versions, traffic, access } = model;
  const [edits, setEdits] = useState<Record<string, string>>();
  const action = useAction(onChange);
  const inForce = (version: string) => traffic?.[version] ?? (version === versions.at(-1) ? 100 : 0);
  const typed = (version: string) => edits?.[version] ?? String(inForce(version));
  const canEdit = versions.length > 1 && !access.model_control;
  const edit = (version: string, text: string) => {
    const other = versions.length === 2 && versions.find((it) => it !== version);
    setEdits({ ...edits, [version]: text, ...(other && { [other]: String(Number((100 - Number(text)).toFixed(6))) }) });
  };
  const apply = async () => {
    await controlModel(name, 'traffic', { shares: Object.fromEntries(versions.map((it) => [it, Number(typed(it))])) });
    setEdits(undefined);
  };
  return (
    <Card title="Versions">
      <form
        onSubmit={(event) => {
          event.preventDefault();
          void action.run(apply);
        }}
      >
        <Scroller label="The table of versions">
          <table>
            <thead>
              <tr>
                <th scope="col">Version</th>
                <th scope="col">Traffic</th>
                <th scope="col" class="number">
                  Req/s
                </th>
                <th scope="col" class="number">
                  Errors
                </th>
                <th scope="col" class="number detail">
                  p50
                </th>
                <th scope="col" class="number">
                  p99
                </th>
                <th scope="col" class="number detail">
                  Requests in all
                </th>
              </tr>
            </thead>
            <tbody>
              {Object.entries(serving.version_activity).map(([version, activity]) => (
                <tr key={version}>
                  <th scope="row">{version}</th>
                  <td class="share">
                    {canEdit ? (
                      <input
                        type="number"
                        min="0"
                        max="100"
                        step="any"
                        required
                        aria-label={`Share of version ${version}`}
                        value={typed(version)}
                        onInput={(event) => edit(version, event.currentTarget.value)}
                      />
                    ) : (
                      formatNumber(inForce(version))
                    )}
                    %
                  </td>
                  <td class="number">{formatNumber(activity.requests_per_second)}</td>
                  <td class={activity.failures ? 'number bad-text' : 'number'}>{formatNumber(activity.failures)}</td>
                  <td class="number detail">{formatDuration(activity.p50_ms)}</td>
                  <td class="number">{formatDuration(activity.p99_ms)}</td>
                  <td class="number detail">{formatNumber(activity.total_requests)}</td>
                </tr>
              ))}
            </tbody>
          </table>
        </Scroller>
        <Failure message={action.error} />
        {versions.length > 1 && (
          <div class="card-foot">
            <span class="muted">
              {canEdit
                ? 'Shares split the requests that name no version. To keep them after a restart, write them in nereid.traffic.'
                : `You cannot change the shares from here: ${access.model_control}.`}
            </span>
            {canEdit && (
              <button type="submit" class="primary" aria-disabled={!edits || action.isBusy}>
                Apply the shares
              </button>
            )}
          </div>
        )}
      </form>
    </Card>
  );
}
