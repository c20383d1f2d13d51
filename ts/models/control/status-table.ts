import type { InstanceDevice, ModelStatus } from '../../protocol/model-status.js';

const MAX_REASON_LENGTH = 100;

/** Triton's table of models, which people and scripts look for in the log. */
export function statusTable(models: readonly ModelStatus[]): string {
  const header = ['Model', 'Version', 'Status', 'Instances'];
  const rows = models.flatMap((model) =>
    (model.versions.length > 0 ? model.versions : ['-']).map((version) => [
      model.name,
      version,
      status(model),
      instances(model),
    ]),
  );
  const widths = header.map((title, column) => Math.max(title.length, ...rows.map((row) => row[column]?.length ?? 0)));
  const rule = `+${widths.map((width) => '-'.repeat(width + 2)).join('+')}+`;
  const line = (row: string[]) => `| ${row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join(' | ')} |`;
  return [rule, line(header), rule, ...rows.map(line), rule].join('\n');
}

function status({ state, diagnostics }: ModelStatus): string {
  const [reason] = diagnostics.find(({ severity }) => severity === 'error')?.message.split('\n') ?? [];
  if (reason === undefined) return state;
  return `${state}: ${reason.length > MAX_REASON_LENGTH ? `${reason.slice(0, MAX_REASON_LENGTH)}...` : reason}`;
}

export function deviceName(device: InstanceDevice): string {
  return device.kind === 'gpu' ? `gpu:${device.gpu}` : device.kind;
}

function instances(model: ModelStatus): string {
  const devices = model.instances.map(deviceName);
  return [...new Set(devices)]
    .map((device) => `${devices.filter((other) => other === device).length} x ${device}`)
    .join(', ');
}
