/** `optimize` with the makers' converters. */

import { expect, test } from 'vitest';
import { frameworkPaths } from '../support/frameworks.js';
import { optimize } from '../support/optimize.js';

test('TorchScript with named inputs and outputs becomes each format, and int8 serves its clients', async () => {
  const ids = ['onnxruntime-fp32', 'torchscript-fp32', 'openvino-fp32', 'onnxruntime-int8-static', 'openvino-int8'];
  const { candidates, outcomes, errorOfWritten } = await optimize([
    ...['m', `--candidates=${ids}`, `--runtime-path=openvino=${frameworkPaths().openvino}`],
    ...['--max-loss=10%', '--output=fast', '--choose=onnxruntime-int8-static'],
  ]);
  expect(outcomes).toEqual(Object.fromEntries(['original', ...ids].map((id) => [id, 'accepted'])));
  expect(candidates.map(({ outputError }) => outputError < 1e-5)).toEqual([true, true, true, true, false, false]);
  expect(await errorOfWritten()).toBeLessThan(0.05);
});

test('an ONNX file of one row gets a free batch axis, and a missing runtime is a row', async () => {
  const { outcomes, errorOfWritten } = await optimize([
    ...['one-row.onnx', '--candidates=onnxruntime-fp32,openvino-fp32', '--runtime-path=openvino=.'],
    ...['--output=fast', '--choose=onnxruntime-fp32'],
  ]);
  expect(outcomes).toMatchObject({
    'onnxruntime-fp32': 'accepted',
    'openvino-fp32': expect.stringContaining('nereid install openvino'),
  });
  expect(await errorOfWritten()).toBeLessThan(1e-5);
});

test('a program of one row becomes an AOTInductor package and frozen TorchScript', async () => {
  const { outcomes, errorOfWritten } = await optimize([
    ...['program.pt2', '--candidates=aoti-fp32,torchscript-fp32'],
    ...['--output=fast', '--choose=aoti-fp32'],
  ]);
  expect(outcomes).toEqual({ original: 'accepted', 'torchscript-fp32': 'accepted', 'aoti-fp32': 'accepted' });
  expect(await errorOfWritten('OUTPUT__0')).toBeLessThan(1e-5);
});

test('a bare TorchScript file needs only its inputs', async () => {
  const { errorOfWritten } = await optimize([
    ...['models/m/1/model.pt', '--input=image:FP32:3,8,8', '--input=shift:FP32:4', '--candidates=onnxruntime-fp32'],
    ...['--output=fast', '--choose=onnxruntime-fp32'],
  ]);
  expect(await errorOfWritten()).toBeLessThan(1e-5);
});
