import type { DiagnosticCollector } from '../../base/diagnostic.js';
import { listInstances } from '../../config/instances.js';
import { at, type ModelConfig } from '../../config/schema.js';
import type { RateLimitPlan } from '../../native/addon.js';

/** The rate limiter's resources that each instance holds while it runs. Empty if the model is not rate limited. */
export function planClaims(config: ModelConfig, isLimiting: boolean, report: DiagnosticCollector): RateLimitPlan[] {
  const limited = config.instance_group.find((group) => group.rate_limiter?.resources.length);
  if (!limited) return [];
  if (!isLimiting) {
    const problem = `rate_limiter of model '${config.name}' has no effect, since the rate limiter is off`;
    report.notice('ignored', at(limited, 'rate_limiter'), problem, 'pass --rate-limit=execution_count');
    return [];
  }
  return listInstances(config.instance_group).map(({ gpu, group: { rate_limiter } }) => {
    const { resources = [], priority = 0 } = rate_limiter ?? {};
    const repeat = resources.find(({ name }, index) => resources.findIndex((other) => other.name === name) < index);
    if (repeat)
      report.error('invalid-instance-group', at(repeat), `resource '${repeat.name}' is listed twice`, 'keep one');
    return {
      priority,
      needs: resources.map(({ name, count, global }) => ({ name, count, gpu: global ? undefined : gpu })),
    };
  });
}
