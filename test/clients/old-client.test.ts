import { describe, expect, test } from 'vitest';
import { addSub } from '../support/old-api.js';
import { OLD_PROTOCOLS, oldClient, SUMS_AND_DIFFERENCES } from '../support/old-client.js';
import { LOOKUP } from '../support/onnx.js';
import { echo, model, serve } from '../support/repository.js';

const LABELLED = `max_batch_size: 8
  output [{ name: "OUTPUT0" data_type: TYPE_INT32 dims: 16 label_filename: "labels.txt" },
          { name: "OUTPUT1" data_type: TYPE_INT32 dims: 16 }]`;

const FILES = {
  ...addSub('simple'),
  ...addSub('simple_string', 'BYTES'),
  ...addSub('labelled', 'INT32', LABELLED),
  'labelled/labels.txt': 'zero: none\néén\n',
  ...model('lookup', LOOKUP),
  ...echo('words', { type: 'BYTES', config: 'max_batch_size: 2' }),
  ...echo('floats'),
};

describe.each(OLD_PROTOCOLS)('tensorrtserver over %s', (protocol) => {
  test.each(['simple', 'simple_string'])('gets the sums and differences of %s', async (name) => {
    expect(await oldClient(await serve(FILES), protocol, name)).toBe(SUMS_AND_DIFFERENCES);
  });

  test('works with the rest of the API', async () => {
    const server = await serve(FILES, { modelControlMode: 'explicit', models: ['*'], allowClientShm: true });
    expect(await oldClient(server, protocol, 'checks')).toBe('status\nbatches\nclasses\nerrors\ncontrol\nmemory\n');
  });
});
