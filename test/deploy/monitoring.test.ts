import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { smolRepository, user } from '../support/chat.js';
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

test("each query of the Grafana dashboard finds a real server's series", async () => {
  const { server, metricsUrl } = await serve(await smolRepository({}, echo('m', { config: 'max_batch_size: 4' })));
  await server.infer('m', row(1));
  await server.chat('smol', { messages: user('Hello'), max_tokens: 2 });
  const samples = [...(await scrape(metricsUrl)).text.matchAll(/^(\w+)(?:\{(.*)\})? (\S+)$/gm)];
  const series = samples.map(([, name, labels, value]) => ({
    series: `${name}{instance="a"${labels ? `,${labels}` : ''}}`,
    values: `0+${Number(value).toFixed(9)}x20`,
  }));
  const { panels } = JSON.parse(readFileSync(join(DEPLOY, 'grafana/dashboard.json'), 'utf8'));
  const queries = panels.flatMap(({ targets = [] }) => targets.map(({ expr }) => expr));
  expect(queries.length).toBeGreaterThan(10);
  const checks = queries.map((query) => ({
    expr: `count(${query.replaceAll('$__rate_interval', '1m').replaceAll(/\$(instance|model)/g, '.*')}) > bool 0`,
    eval_time: '4m',
    // Tests see no GPU, so those queries are only parsed.
    exp_samples: query.includes('nv_gpu_') ? [] : [{ labels: '{}', value: 1 }],
  }));
  const cwd = folder({
    'test.yml': JSON.stringify({ tests: [{ interval: '15s', input_series: series, promql_expr_test: checks }] }),
  });
  expect(await succeed(['promtool', 'test', 'rules', 'test.yml'], { cwd })).toContain('SUCCESS');
});
