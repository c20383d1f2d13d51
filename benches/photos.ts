/** JPEG photographs to classify with ResNet-50, with the answers of transformers. */

import { mkdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { messageOf } from '../ts/base/errors.js';
import { FP32_TOLERANCE, type OnnxWorkload } from './models.js';
import { pythonOf, script, torchEnvironment } from './python.js';
import { runPythonCached } from './python-cache.js';
import { Unavailable } from './suite.js';
import { bytesSample, fromBytes, type Workload } from './workload.js';

export const CLASSIFIER = 'resnet-50';

const PHOTOS = 16;
/** JPEG decoders round differently, and the scores follow. */
const DECODER_TOLERANCE = 0.03;

/** Fills `folder`. It returns the model's own folder, the load of files, and the same load as pixel values. */
export async function photoWorkload(
  folder: string,
): Promise<{ modelFolder: string; served: Workload; bare: OnnxWorkload }> {
  await mkdir(folder);
  const python = pythonOf(await torchEnvironment());
  await runPythonCached(python, script('photos.py'), [folder, PHOTOS], folder).catch((error) => {
    throw new Unavailable(`transformers could not export the model: ${messageOf(error)}`);
  });
  const read = (suffix: string) =>
    Promise.all(Array.from({ length: PHOTOS }, (_, number) => readFile(join(folder, `${number}.${suffix}`))));
  const readFloats = async (suffix: string) =>
    (await read(suffix)).map((bytes) => fromBytes('FP32', bytes) as Float32Array);
  const modelFolder = join(folder, 'model');
  const load = { models: [CLASSIFIER], callers: PHOTOS };
  return {
    modelFolder,
    served: {
      ...load,
      output: 'scores',
      requests: (await read('jpg')).map((file) => ({ image: bytesSample([file]) })),
      answers: await readFloats('scores'),
      tolerance: DECODER_TOLERANCE,
    },
    bare: {
      model: { file: join(modelFolder, 'onnx/model.onnx'), output: 'logits' },
      workload: {
        ...load,
        output: 'logits',
        requests: (await readFloats('pixels')).map((data) => ({
          pixel_values: { datatype: 'FP32', shape: [1, 3, 224, 224], data },
        })),
        answers: await readFloats('logits'),
        tolerance: FP32_TOLERANCE,
      },
    },
  };
}
