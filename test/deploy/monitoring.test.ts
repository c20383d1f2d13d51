import { join } from 'node:path';
import { expect, test } from 'vitest';
import { DEPLOY, manifest } from '../support/deploy.js';
import { scrape } from '../support/metrics.js';
import { succeed } from '../support/process.js';
import { echo, folder, row, serve } from '../support/repository.js';

test("promtool accepts the Compose file's Prometheus config", async () => {
  expect(await succeed(['promtool', 'check', 'config', join(DEPLOY, 'compose/prometheus.yml')])).toContain('SUCCESS');
});

test("on a real server's series, the autoscaler's query gives the queue time of the statistics API", async () => {
  const { server, metricsUrl, stats } = await serve(echo('m', { dims: '-1, -1', delayMs: 50 }));
  const before = await scrape(metricsUrl);
  await Promise.all(Array.from({ length: 8 }, () => server.infer('m', row(1))));
  const after = await scrape(metricsUrl);
  const queuedSeconds = (await stats('m')).inference_stats.queue.ns / 1e9;
  expect(queuedSeconds).toBeGreaterThan(0);

  // Two of the service's pods and one of another's each do that work every 15 s.
  const [{ metadata, spec }] = manifest('kserve/autoscaling.yaml');
  const names = new Set(after.text.match(/^\w+(?=\{model="m")/gm));
  const pods = [`${metadata.name}-predictor-a`, `${metadata.name}-predictor-b`, 'other-predictor-a'];
  const series = pods.flatMap((pod) =>
    [...names].map((name) => ({
      series: `${name}{namespace="${metadata.namespace}", pod="${pod}"}`,
      values: `${before(name)}+${after(name) - before(name)}x20`,
    })),
  );
  const { query } = spec.predictor.autoScaling.metrics[0].external.metric;
  const check = {
    expr: `abs(${query} - ${(2 * queuedSeconds) / 15}) < bool 1e-6`,
    eval_time: '4m',
    exp_samples: [{ labels: '{}', value: 1 }],
  };
  const tests = [{ interval: '15s', input_series: series, promql_expr_test: [check] }];
  const cwd = folder({ 'test.yml': JSON.stringify({ tests }) });
  expect(await succeed(['promtool', 'test', 'rules', 'test.yml'], { cwd })).toContain('SUCCESS');
});
