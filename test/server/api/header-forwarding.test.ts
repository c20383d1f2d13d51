import { createServer } from 'nereid-server';
import { expect, test } from 'vitest';
import { grpcClient, rowMessage } from '../../support/grpc.js';
import { ensemble, folder, rowJson, serve } from '../../support/repository.js';

/** Answers with its request's parameters, as JSON. */
const FILES = {
  'm/1/model.mjs': `export default {
    inputs: { x: { datatype: 'FP32', dims: [1, 1] } },
    outputs: { y: { datatype: 'BYTES', dims: [1] } },
    execute: (_, { parameters }) => ({ y: { data: [JSON.stringify(parameters)], shape: [1] } }),
  }`,
  ...ensemble('outer', ['x FP32 1,1'], ['y STRING 1'], [['m', { x: 'x' }, { y: 'y' }]]),
};
const HEADERS = { 'x-tenant-id': 'a "b"', other: 'c' };

async function start(options = {}) {
  const { call, grpc } = await serve(FILES, options);
  const overHttp = async (model: string, headers: object, parameters = {}) => {
    const { body } = await call(`/v2/models/${model}/infer`, { ...rowJson(1), parameters }, headers);
    return body.error ?? JSON.parse(body.outputs[0].data[0]);
  };
  const read = ({ raw_output_contents: [bytes] }) => JSON.parse(bytes.subarray(4));
  return { overHttp, read, grpc: (headers) => grpcClient(grpc, { headers }) };
}

test('the headers that match reach the model and its steps, in place of parameters of their names', async () => {
  const { overHttp, grpc, read } = await start({ httpHeaderForwardPattern: 'TENANT', grpcHeaderForwardPattern: '^o' });
  expect(await overHttp('m', HEADERS)).toEqual({ 'x-tenant-id': 'a "b"' });
  expect(await overHttp('outer', HEADERS, { 'X-Tenant-Id': 'forged', n: 1 })).toEqual({ 'x-tenant-id': 'a "b"', n: 1 });
  expect(read(await grpc(HEADERS).call('ModelInfer', rowMessage('m', 1)))).toEqual({ other: 'c' });
  const { duplex, replies, ended } = grpc(HEADERS).stream();
  duplex.end(rowMessage('outer', 1));
  await ended;
  expect(read(replies[0].infer_response)).toEqual({ other: 'c' });
});

test('no header is forwarded by default, or to a pattern in the wrong case', async () => {
  const { overHttp, grpc, read } = await start({ grpcHeaderForwardPattern: '(?-i)OTHER' });
  expect(await overHttp('m', HEADERS)).toEqual({});
  expect(read(await grpc(HEADERS).call('ModelInfer', rowMessage('m', 1)))).toEqual({});
});

test("a header cannot set the server's own parameters, and a bad pattern stops the start", async () => {
  const { overHttp } = await start({ httpHeaderForwardPattern: '.*' });
  for (const name of ['priority', 'triton_x'])
    expect(await overHttp('m', { [name]: '1' })).toContain(`Header '${name}' is reserved for Triton usage`);
  const starting = createServer({ modelRepository: folder(FILES), httpHeaderForwardPattern: '(' });
  await expect(starting).rejects.toThrow('the pattern of headers to forward is not valid');
});
