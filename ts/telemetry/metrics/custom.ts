/** The metrics that Python models define. */

import type { CustomMetricFamily } from '../../native/addon.js';
import type { ExpositionBuilder } from './exposition.js';

export function addCustom(out: ExpositionBuilder, { name, help, kind, series }: CustomMetricFamily): void {
  const oneLine = help.replaceAll('\\', '\\\\').replaceAll('\n', '\\n');
  for (const { labels, value, bounds, counts } of series) {
    const named = Object.fromEntries(labels);
    const count = counts.reduce((sum, more) => sum + more, 0);
    if (kind === 'histogram') out.histogram(name, oneLine, named, { bounds, counts, count, sum: value });
    else out[kind](name, oneLine, named, value);
  }
}
