import { describe, expect, test } from 'vitest';
import { grpcClient, rowMessage } from '../../support/grpc.js';
import { pending, scrape } from '../../support/metrics.js';
import { LOOKUP, scale } from '../../support/onnx.js';
import { batchesOf, echo, model, row, rowJson, serve } from '../../support/repository.js';
import { useSimulatedGpu } from '../../support/simulated-gpu.js';
import { openSocket, rowText } from '../../support/socket.js';

test('the counts agree with what was sent, failures included', async () => {
  const policy = 'default_queue_policy { max_queue_size: 3 allow_timeout_override: true }';
  const files = { ...echo('m', { dims: '1', config: batchesOf(4, policy) }), ...model('lookup', LOOKUP) };
  const { server, url, post, grpc, metricsUrl } = await serve(files, { httpMaxInputSize: 1000 });
  const [{ call }, { ask }, abort] = [grpcClient(grpc), await openSocket(url), new AbortController()];
  const ways = (name: string, ...x: number[]) =>
    Promise.allSettled([
      post(name, rowJson(...x)),
      call('ModelInfer', rowMessage(name, ...x)),
      ask(rowText('a', name, ...x)),
    ]);
  const rows = (count: number) => ({ inputs: { x: { data: new Float32Array(count), shape: [count, 1] } } });

  await server.infer('m', rows(4));
  await Promise.all([server.infer('m', rows(2)), post('m', rowJson(1)), call('ModelInfer', rowMessage('m', 1))]);
  await ways('m', 1, 2);
  await ways('absent', 1);
  await post('m', rowJson(...Array(600).fill(1)));
  await server.infer('m', { ...row(1), queueTimeoutMs: 1 }).catch(() => {});
  const held = Promise.allSettled([1, 2, 3].map((x) => server.infer('m', row(x), { signal: abort.signal })));
  await expect.poll(pending(metricsUrl)).toBe(3);
  await ways('m', 1);
  abort.abort();
  await held;
  await server.infer('lookup', { inputs: { x: { data: [7], shape: [1, 1] } } }).catch(() => {});

  const metric = await scrape(metricsUrl);
  const byReason = (name: string, reasons: string[]) => reasons.map((reason) => metric(name, { reason }));
  expect(metric('nv_inference_request_success', { model: 'm', version: '1' })).toBe(4);
  expect([metric('nv_inference_count'), metric('nv_inference_exec_count')]).toEqual([8, 2]);
  expect(byReason('nv_inference_request_failure', ['OTHER', 'REJECTED', 'CANCELED', 'BACKEND'])).toEqual([3, 4, 3, 1]);
  const refusals = ['invalid', 'unknown_model', 'too_large', 'queue_timeout', 'queue_full'];
  expect(byReason('nereid_request_refusals_total', refusals)).toEqual([3, 3, 1, 1, 3]);
  expect(metric('nereid_request_duration_seconds_bucket', { le: '+Inf' })).toBe(4);
  expect(['2', '4'].map((le) => metric('nereid_batch_size_bucket', { le }))).toEqual([0, 2]);
});

test('times are in the units that their names give', async () => {
  const metrics = { summaryLatencies: true, histogramLatencies: true };
  const { server, metricsUrl } = await serve(echo('m', { delayMs: 20, config: 'max_batch_size: 1' }), { metrics });
  const began = performance.now();
  await server.infer('m', row(1));
  const [took, metric] = [performance.now() - began, await scrape(metricsUrl)];
  const milliseconds = [
    metric('nv_inference_request_duration_us') / 1000,
    metric('nv_inference_compute_infer_duration_us') / 1000,
    metric('nv_inference_request_summary_us', { quantile: '0.5' }) / 1000,
    metric('nv_inference_first_response_histogram_ms_sum'),
    metric('nereid_request_duration_seconds_sum') * 1000,
  ];
  for (const time of milliseconds) expect(time).toSatisfy(() => time >= 20 && time <= took);
});

test('a stall of the event loop shows', async () => {
  const { metricsUrl } = await serve(echo('m'));
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 400);
  await expect
    .poll(async () => (await scrape(metricsUrl))('nereid_event_loop_delay_seconds_sum'))
    .toBeGreaterThan(0.29);
});

describe.runIf(process.platform === 'linux')('on simulated GPUs', () => {
  const simulated = useSimulatedGpu();

  test("NVML's readings come in Triton's units, and one that is missing is left out", async () => {
    const { metricsUrl } = await simulated.start(model('m', scale(2), 'instance_group { kind: KIND_CPU }'));
    const { text } = await scrape(metricsUrl);
    const readings = (name: string) =>
      [...text.matchAll(new RegExp(`^${name}{gpu_uuid="GPU-[\\w-]+"} (.*)$`, 'gm'))].map(([, value]) => Number(value));
    expect(readings('nv_gpu_utilization')).toEqual([0.25, 0.5]);
    expect(readings('nv_gpu_memory_total_bytes')).toEqual([2 ** 30, 2 ** 30]);
    expect(readings('nv_gpu_power_usage')).toEqual([70.5]);
    expect((await scrape(metricsUrl))('nv_energy_consumption')).toBeGreaterThan(0);
  });
});
