import { join } from 'node:path';
import { expect, test } from 'vitest';
import { scale } from '../support/onnx.js';
import { collector } from '../support/peers.js';
import { NEREID, startCommand, succeed } from '../support/process.js';
import { generate, python } from '../support/python.js';
import { folder, model, row, serve } from '../support/repository.js';

const EXAMPLES = [...NEREID, '--model-repository=model_repository'];

const CASES = ['http', 'http.aio', 'grpc', 'grpc.aio'].flatMap((protocol) =>
  ['inference', 'concurrency', 'memory', 'control', ...(protocol.startsWith('grpc') ? ['streaming'] : [])].map(
    (scenario) => [protocol, scenario],
  ),
);

test.each(CASES)('tritonclient.%s: %s', async (protocol, scenario) => {
  const flags = ['--model-control-mode=explicit', '--load-model=*', '--allow-client-shm=true'];
  const { url, grpc } = await startCommand([...EXAMPLES, ...flags]);
  const address = protocol.startsWith('grpc') ? grpc : new URL(url).host;
  const saved = folder();
  const samples = join(saved, 'samples.npz');
  await generate('clients/sample_data.py', [samples], { folder: saved });
  expect(await python('clients/triton_client.py', scenario, protocol, address, samples)).toBe('passed\n');
});

test("KServe's clients, on v1, v2 and gRPC", async () => {
  const { url, grpc } = await startCommand(EXAMPLES);
  expect(await succeed(['kserve-python', '-B', 'test/clients/kserve_client.py', url, grpc])).toMatch(/passed\n$/);
});

const parse = (format: string, text: string) => python('clients/formats.py', format, join(folder({ text }), 'text'));

test('the OpenAPI description is valid, and each of its paths is served', async () => {
  const { url, get } = await serve(model('m', scale(2)));
  const description = await get('/openapi.json');
  expect(Number(await parse('openapi', JSON.stringify(description)))).toBeGreaterThan(30);
  for (const [path, methods] of Object.entries(description.paths)) {
    for (const method of ['get', 'post'].filter((name) => name in methods)) {
      const response = await fetch(url + path.replace('{version}', '1').replaceAll(/{\w+}/g, 'm'), { method });
      expect(await response.text(), `${method} ${path}`).not.toMatch(/"(Not Found|Method Not Allowed)/);
    }
  }
  expect(await (await fetch(`${url}/v2/absent`)).text()).toMatch(/"Not Found/);
});

test("spans are what OpenTelemetry's protos describe", async () => {
  const { url, bodies } = await collector();
  const trace = { mode: 'opentelemetry', level: ['TIMESTAMPS'], rate: 1, url };
  const { server } = await serve(model('m', scale(2)), { trace });
  await server.infer('m', row(1, 2));
  await server.close();
  expect(await parse('otlp', bodies[0])).toBe('InferRequest m queue compute\n');
});
