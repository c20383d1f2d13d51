/** Checks the parameters that shape the replies of `generate`. */

import type { DiagnosticCollector } from '../../base/diagnostic.js';
import { suggest } from '../../base/suggest.js';
import { at } from '../../config/schema.js';
import type { ModelPlan } from '../../native/addon.js';
import type { ModelPlanInputs } from './source.js';

export function planGenerateOutputs(
  { config, settings: { generateOutputs, jsonOutputs } }: ModelPlanInputs,
  report: DiagnosticCollector,
): Pick<ModelPlan, 'generateOutputs' | 'jsonOutputs'> {
  const check = (key: string, listed: string[], kind: string, outputs: typeof config.output) => {
    const names = outputs.map(({ name }) => name);
    for (const name of listed.filter((name) => !names.includes(name))) {
      const problem = `${key} names '${name}', which is not ${kind} of model '${config.name}'`;
      report.error('invalid-parameter', at(config, 'parameters', key), problem, suggest(name, names));
    }
  };
  const texts = config.output.filter(({ data_type }) => data_type === 'TYPE_STRING');
  check('nereid.generate_outputs', generateOutputs, 'an output', config.output);
  check('nereid.json_outputs', jsonOutputs, 'a TYPE_STRING output', texts);
  return { generateOutputs: [...new Set(generateOutputs)], jsonOutputs };
}
