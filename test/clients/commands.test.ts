/** perf_analyzer, grpcurl and promtool, from the PATH that `npm run test:clients` sets. */

import { spawnSync } from 'node:child_process';
import { expect, test } from 'vitest';
import { scrape } from '../support/metrics.js';
import { scale } from '../support/onnx.js';
import { NEREID, startCommand, succeed } from '../support/process.js';
import { model, rowJson } from '../support/repository.js';
import { useSimulatedGpu } from '../support/simulated-gpu.js';

const EXAMPLES = [...NEREID, '--model-repository=model_repository', '--allow-client-shm=true'];

test.each([
  ['http', []],
  ['http', ['--async', '--input-tensor-format=json', '--output-tensor-format=json']],
  ['http', ['--shared-memory=system']],
  ['grpc', []],
  ['grpc', ['--streaming']],
  ['grpc', ['--shared-memory=system']],
])('perf_analyzer over %s with %j', async (protocol, more) => {
  const { url, grpc, stats } = await startCommand(EXAMPLES);
  const target = ['-m', 'digits', '-i', protocol, '-u', protocol === 'grpc' ? grpc : new URL(url).host];
  // No measure of speed: any rate counts as stable.
  const load = ['--concurrency-range=4', '--measurement-interval=200', '--stability-percentage=999'];
  const report = await succeed(['perf_analyzer', ...target, ...load, ...more]);
  const [sent, counted] = ['Request count', 'Inference count'].map((label) =>
    Number(report.match(`${label}: (\\d+)`)[1]),
  );
  const { success, fail } = (await stats('digits')).inference_stats;
  expect([sent > 0, counted > 0, success.count >= sent, fail.count]).toEqual([true, true, true, 0]);
});

test('grpcurl needs nothing but reflection', async () => {
  const { grpc } = await startCommand(EXAMPLES);
  const grpcurl = (...args: string[]) => succeed(['grpcurl', '-plaintext', grpc, ...args]);
  expect((await grpcurl('list')).split('\n')).toEqual(
    expect.arrayContaining(['grpc.health.v1.Health', 'inference.GRPCInferenceService']),
  );
  expect(await grpcurl('describe', 'inference.ModelConfig')).toContain('int32 max_batch_size = 4;');
  expect(JSON.parse(await grpcurl('grpc.health.v1.Health/Check'))).toEqual({ status: 'SERVING' });

  const contents = { fp32_contents: [5.1, 3.5, 1.4, 0.2] };
  const request = {
    model_name: 'iris',
    inputs: [{ name: 'measurements', datatype: 'FP32', shape: [1, 4], contents }],
    outputs: [{ name: 'probabilities', parameters: { classification: { int64_param: 1 } } }],
  };
  const method = 'inference.GRPCInferenceService/ModelInfer';
  const reply = JSON.parse(await succeed(['grpcurl', '-plaintext', '-d', JSON.stringify(request), grpc, method]));
  expect(atob(reply.rawOutputContents[0])).toMatch(/:0:setosa$/);
});

const simulated = useSimulatedGpu();

test("promtool objects to nothing but Triton's names", async () => {
  const flags = ['summary_latencies', 'histogram_latencies'].map((setting) => `--metrics-config=${setting}=true`);
  const config = 'response_cache { enable: true } instance_group { kind: KIND_CPU }';
  const files = model('a "quoted\\ name', scale(2), config);
  const { post, metricsUrl } = await simulated.start(files, [...flags, '--cache-config=local,size=100000']);
  for (const x of [[1, 2], [1, 2], [1]]) await post(encodeURIComponent('a "quoted\\ name'), rowJson(...x));
  const { text } = await scrape(metricsUrl);
  const { stderr, status } = spawnSync('promtool', ['check', 'metrics'], { input: text, encoding: 'utf8' });

  // 3 is for remarks on style, and 1 for text that does not parse.
  expect(status, stderr).toBe(3);
  const remark = /^nv_\w+ (counter metrics should have "_total"|metric names? should not|non-\w+ .* "_count" suffix)/;
  expect(
    stderr
      .trim()
      .split('\n')
      .filter((line) => !remark.test(line)),
  ).toEqual([]);
  for (const family of ['nv_gpu_', 'nv_cache_', 'nereid_pool_', 'nereid_batch_size']) expect(text).toContain(family);
});
