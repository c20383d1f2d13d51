import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { download } from '../../benches/download.js';
import { generate, python } from '../support/python.js';
import { folder, parameter, serve } from '../support/repository.js';

const LONG = 'Nereids are sea nymphs, the fifty daughters of Nereus and Doris. '.repeat(4);
const TEXTS = [
  ['Hello, world!'],
  [''],
  ['  김민수 씨는 서울에 산다 👨‍👩‍👧 naïve\tcafé '],
  [LONG],
  ['Who are they?', 'Sea nymphs.'],
  ['Who are they?', LONG],
  [`${LONG} And more.`, LONG],
  [LONG.repeat(50)],
  [`${'nereid'.repeat(16)} `.repeat(100)],
  [`${' '.repeat(700)}${'김민수👨‍👩‍👧'.repeat(200)}`],
  [LONG.repeat(11), LONG.repeat(10)],
];

test.each(['Xenova/all-MiniLM-L6-v2', 'FacebookAI/roberta-base', 'google-t5/t5-small'])(
  "the tokenizer of %s gives Python's tokens",
  async (model) => {
    const file = await download(model, 'tokenizer.json');
    const expected = JSON.parse(await python('runtimes/tokens.py', file, '32', JSON.stringify(TEXTS)));
    const { server } = await serve({
      'tokens/1/tokenizer.json': readFileSync(file),
      'tokens/config.pbtxt': `input [{ name: "text" }, { name: "text_pair" optional: true }] ${parameter('max_length', 32)}`,
    });
    for (const [index, texts] of TEXTS.entries()) {
      const inputs = Object.fromEntries(
        texts.map((text, i) => [['text', 'text_pair'][i], { data: [text], shape: [1, 1] }]),
      );
      const { outputs } = await server.infer('tokens', { inputs, outputs: Object.keys(expected[index]) });
      const actual = Object.entries(outputs).map(([name, { data }]) => [name, Array.from(data, Number)]);
      expect(Object.fromEntries(actual)).toEqual(expected[index]);
    }
  },
);

/** Each leaves something to its class's defaults, as older files do. `level` is what one step of a byte becomes. */
const PROCESSORS = {
  ConvNext: {
    level: 1 / 255 / 0.224,
    file: { size: 224, crop_pct: 0.875, image_mean: [0.485, 0.456, 0.406], image_std: [0.229, 0.224, 0.225] },
  },
  ViT: { level: 1 / 255 / 0.5, file: { size: 224 } },
  CLIP: { level: 1 / 255 / 0.261, file: { size: 224, crop_size: 224 } },
  DeiT: { level: 1 / 255 / 0.5, file: { resample: 1 } },
  MobileNetV2: { level: 1 / 255 / 0.5, file: { size: { shortest_edge: 100 }, do_center_crop: false } },
  MobileViT: { level: 1 / 255, file: { size: 72, crop_size: 64, resample: 2 } },
  EfficientNet: {
    level: 1 / 127.5 / 0.47 ** 2,
    file: { size: 60, resample: 0, rescale_factor: 1 / 127.5, rescale_offset: true, image_std: [0.48, 0.47, 0.49] },
  },
  Levit: { level: 1 / 255 / 0.224, file: { size: 56, crop_size: 56 } },
  PoolFormer: { level: 1 / 255 / 0.224, file: { size: 64, crop_size: 64 } },
  Detr: { level: 1 / 255 / 0.224, file: { size: 100, max_size: 133 } },
  ConditionalDetr: { level: 1 / 255 / 0.224, file: { size: { shortest_edge: 80, longest_edge: 133 } } },
  DeformableDetr: { level: 1 / 255 / 0.224, file: { size: { shortest_edge: 41, longest_edge: 97 } } },
  RTDetr: { level: 1 / 255, file: { size: { height: 112, width: 112 } } },
  Siglip: { level: 1 / 255 / 0.5, file: { size: 64 } },
  ...Object.fromEntries(
    ['Beit', 'Bit', 'Blip', 'ChineseCLIP', 'MobileNetV1', 'Pvt', 'Segformer'].map((name) => [
      name,
      { level: 1 / 255 / 0.224, file: { size: 112, crop_size: 96 } },
    ]),
  ),
};

test("images become the pixel values of transformers' processors", async ({ annotate }) => {
  const [images, processors] = [folder(), Object.entries(PROCESSORS)];
  const configs = Object.fromEntries(processors.map(([name, { file }]) => [name, file]));
  const printed = await generate('runtimes/images.py', [images, JSON.stringify(configs)], { folder: images });
  const files: string[] = JSON.parse(printed);
  const models = processors.map(([name, { file }]) => [
    `${name}/1/preprocessor_config.json`,
    JSON.stringify({ ...file, image_processor_type: `${name}ImageProcessor` }),
  ]);
  const { server } = await serve(Object.fromEntries(models));

  expect(files).toHaveLength(11);
  for (const file of files) {
    let [largest, mean] = [0, 0];
    for (const [name, { level }] of processors) {
      const image = { data: [readFileSync(join(images, file))], shape: [1, 1] };
      const actual = (await server.infer(name, { inputs: { image } })).outputs.pixel_values.data as Float32Array;
      const expected = new Float32Array(Uint8Array.from(readFileSync(join(images, `${file}.${name}`))).buffer);
      expect(actual.length).toBe(expected.length);
      const levels = actual.map((value, index) => Math.abs(value - expected[index]) / level);
      largest = Math.max(
        largest,
        levels.reduce((a, b) => Math.max(a, b)),
      );
      mean = Math.max(mean, levels.reduce((a, b) => a + b) / levels.length);
    }
    await annotate(`${file}: at most ${largest.toFixed(1)} of 255 levels apart, ${mean.toFixed(4)} on average`);
    // Since release 13, Pillow makes its two passes in the other order where it squashes a tall image.
    const [most, usual] = file === 'turned.jpg' ? [12, 0.25] : [2.1, 0.02];
    expect.soft(largest, file).toBeLessThan(most);
    expect.soft(mean, file).toBeLessThan(usual);
  }
});
