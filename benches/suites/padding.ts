/** Three ways of batching sentences of mixed length. */

import { compare } from '../compare.js';
import { remote } from '../contender.js';
import { Host } from '../host.js';
import { addModel, miniLm, sentenceTokens, textRequest } from '../models.js';
import type { Run } from '../suite.js';

const SENTENCES = 512;
const PADDED_LENGTH = 256;
const BATCH_SIZE = 32;

const parameter = (key: string, value: string) => `parameters { key: "${key}" value { string_value: "${value}" } }\n`;

const PAD =
  parameter('nereid.pad', 'input_ids=0, attention_mask=0, token_type_ids=0') +
  parameter('nereid.trim', 'last_hidden_state=1');

export async function padding(run: Run): Promise<void> {
  const texts = (await sentenceTokens()).filter(({ length }) => length <= PADDED_LENGTH).slice(0, SENTENCES);
  const { model, workload } = await miniLm(texts);
  const padded = { ...workload, requests: texts.map((ids) => textRequest(ids, PADDED_LENGTH)), isPadded: true };
  const ways = [
    { name: 'unpadded, queued by shape', config: '', load: workload },
    { name: `callers pad to ${PADDED_LENGTH}`, config: '', load: padded },
    { name: 'the scheduler pads', config: PAD, load: workload },
    ...run.padBuckets.map((buckets) => ({
      name: `the scheduler pads, buckets ${buckets}`,
      config: PAD + parameter('nereid.pad_buckets', buckets),
      load: workload,
    })),
  ];
  const nameOf = (index: number) => `minilm${index}`;
  for (const [index, { config }] of ways.entries()) await addModel(run.scratch, nameOf(index), config, model.file);
  const server = await Host.start(run.processes, 'nereid', {
    modelRepository: run.scratch,
    backendConfig: { onnxruntime: { 'default-max-batch-size': String(BATCH_SIZE) } },
  });
  const contenders = ways.map(({ name, load }, index) =>
    remote(name, server, 'HTTP binary', { ...load, models: [nameOf(index)] }),
  );
  const lengths = texts.map(({ length }) => length).sort((a, b) => a - b);
  const tokens = `${lengths[0]} to ${lengths.at(-1)} tokens (median ${lengths[lengths.length >> 1]})`;
  run.show({
    title: `**all-MiniLM-L6-v2**, ${texts.length} sentences of ${tokens}, batches up to ${BATCH_SIZE}, ${workload.callers} callers`,
    columns: ['rowsPerSecond', 'rateRatio', 'cpuMicrosecondsPerRow', 'p99Ms'],
    rows: await compare(contenders, run),
  });
}
