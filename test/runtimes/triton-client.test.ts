import { expect, test } from 'vitest';
import { NEREID, startCommand } from '../support/process.js';
import { python } from '../support/python.js';

test("Triton's Python client works unchanged", async () => {
  const { url } = await startCommand([...NEREID, '--model-repository=model_repository']);
  expect(await python('triton_client.py', new URL(url).host)).toBe('all answered\n');
});
