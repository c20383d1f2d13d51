/** The metrics that Python models define. */

import { forEachInSlices } from '../../base/time-slices.js';
import type { CustomMetricFamily } from '../../native/addon.js';
import { type ExpositionBuilder, formatLabels } from './exposition.js';

export function addCustom(out: ExpositionBuilder, { name, help, kind, series }: CustomMetricFamily): Promise<void> {
  const oneLine = help.replaceAll('\\', '\\\\').replaceAll('\n', '\\n');
  return forEachInSlices(series, ({ labels, value, bounds, counts }) => {
    const named = formatLabels(Object.fromEntries(labels));
    const count = counts.reduce((sum, more) => sum + more, 0);
    if (kind === 'histogram') out.histogram(name, oneLine, named, { bounds, counts, count, sum: value });
    else out[kind](name, oneLine, named, value);
  });
}
