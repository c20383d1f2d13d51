/** TensorFlow's and OpenVINO's graphs are read for what mixes rows only at values that a probe would not try. */

import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { answers, frameworkPaths, lastingFolder, repositoryWith } from '../support/frameworks.js';
import { generate, largestDifference } from '../support/python.js';
import { serve } from '../support/repository.js';

const ROWS = Array.from({ length: 48 }, (_, index) => [index, 1, 2, 3]);
const saved = lastingFolder();
const runtimePaths = frameworkPaths();
/** TensorFlow's own, for each row alone. */
let loneAnswers: Record<string, number[][]>;

beforeAll(async () => {
  const printed = await generate('runtimes/graph_rows.py', [saved, JSON.stringify(ROWS)], {
    folder: saved,
    environment: runtimePaths.tensorflow,
  });
  loneAnswers = JSON.parse(printed.split('\n').at(-1));
});

const IN_OPENVINO = 'backend: "openvino" default_model_filename: "model.savedmodel"';

describe.each([
  ['a SavedModel', 'savedmodel', ''],
  ['a GraphDef', 'graphdef', ''],
  ['an IR', 'ir', ''],
  ['a SavedModel in OpenVINO', 'savedmodel', IN_OPENVINO],
])('%s', (_, format, config) => {
  /** Sends all rows at once, and checks each answer. */
  async function serveTraffic(name: string) {
    // A second instance could answer them all, one by one, while the first runs the probe.
    const batching = 'max_batch_size: 8 instance_group { count: 1 }';
    const repository = repositoryWith(join(saved, format, name), `${batching} ${config}`);
    const { server, batches } = await serve(repository, { runtimePaths });
    const replies = await Promise.all(ROWS.map((data) => answers(server, { x: { data, shape: [1, 4] } })));
    const given = replies.flatMap((reply) => Object.values(reply)[0]);
    expect(largestDifference(given, loneAnswers[name].flat())).toBeLessThan(1e-4);
    const notices = server.models[0].diagnostics.map(({ message }) => message);
    return { notices, sizes: Object.keys(await batches('m')) };
  }

  test.each([
    ['branch', /runs across the batch/],
    ['select', /runs across the batch/],
    ['transposed', /runs across the batch/],
    ['first_row', /callers' values control a branch/],
    ['loop', /callers' values control a (loop|branch)/],
  ])('runs alone if rare values mix its rows: %s', async (name, cause) => {
    expect(await serveTraffic(name)).toEqual({ notices: [expect.stringMatching(cause)], sizes: ['1'] });
  });

  test.each(['convolution', 'recurrent', 'transformer', 'mapped'])('batches if it is sound: %s', async (name) => {
    expect(await serveTraffic(name)).toEqual({ notices: [], sizes: expect.arrayContaining(['8']) });
  });
});
