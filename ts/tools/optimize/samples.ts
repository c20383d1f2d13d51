/** Chooses the samples to calibrate on, and the others to judge by. */

import { createHash } from 'node:crypto';
import { invalid, messageOf } from '../../base/errors.js';
import { readText } from '../../base/files.js';
import { packStrings } from '../../client/elements.js';
import type { InferRequest } from '../../protocol/types.js';
import { generateRequests } from '../bench/generate.js';
import type { BenchModelInfo } from '../bench/model.js';
import { readSampleFile, type SampleFileOptions, type SampleSource } from './sample-files.js';

export interface SampleOptions extends SampleFileOptions {
  inputData: string[];
  /** A file with each sample's label on a line. */
  labels: string | undefined;
}

export interface Sample {
  place: string;
  label: string | undefined;
  request: InferRequest;
}

export interface Samples {
  /** Whether they are the user's, and not generated. */
  areReal: boolean;
  calibration: Sample[];
  /** None of these is among `calibration`. */
  judged: Sample[];
}

/** More would take long, and change little. */
const MAX_SAMPLES = 640;
const ENOUGH_SAMPLES = 64;
const MAX_CALIBRATION = 128;
/** Once there are enough samples to judge by, no more are held than fit in this. */
const MAX_BYTES = 512 << 20;
/** One sample in this many is for calibration. */
const CALIBRATION_PERIOD = 4;

const GENERATED_TEXTS = [
  'The quick brown fox jumps over the lazy dog.',
  'Yes',
  'Ada Lovelace left London for Paris in 1843, and it was not a bad journey at all.',
];

export async function gatherSamples(model: BenchModelInfo, options: SampleOptions, notes: string[]): Promise<Samples> {
  if (options.inputData.length === 0) {
    if (options.labels) throw invalid('--labels is for the samples of --input-data; pass that too');
    return { areReal: false, calibration: [], judged: generate(model, options, notes) };
  }
  const files: Awaited<ReturnType<typeof readSampleFile>>[] = [];
  try {
    for (const path of options.inputData) files.push(await readSampleFile(path, model, options));
    const sources = files.flatMap(({ samples }) => samples);
    if (sources.length === 0) throw invalid(`${options.inputData.join(', ')} has no samples; write one on each line`);
    const samples = await load(options.labels ? await withLabels(sources, options.labels) : sources, notes);
    const calibration = samples.filter((_, index) => index % CALIBRATION_PERIOD === 1).slice(0, MAX_CALIBRATION);
    return { areReal: true, calibration, judged: samples.filter((sample) => !calibration.includes(sample)) };
  } finally {
    for (const { close } of files) await close?.();
  }
}

/** Texts have several lengths, since a conversion may hold only for the one that it was traced with. */
function generate(model: BenchModelInfo, options: SampleOptions, notes: string[]): Sample[] {
  if (model.inputs.some(({ name, datatype }) => name === 'image' && datatype === 'BYTES'))
    throw invalid(`model '${model.name}' takes images; pass a folder of them as --input-data`);
  const texts = model.inputs.some(({ datatype }) => datatype === 'BYTES') ? GENERATED_TEXTS : [''];
  const requests = texts.flatMap((text, index) =>
    generateRequests(model, { ...options, isZero: false, text }, index === 0 ? notes : []),
  );
  return requests.map((request) => ({ place: 'a generated input', label: undefined, request }));
}

async function withLabels(sources: SampleSource[], file: string): Promise<SampleSource[]> {
  const lines = (await readText(file)).split('\n').flatMap((line) => line.trim() || []);
  if (lines.length !== sources.length)
    throw invalid(
      `${file} has ${lines.length} labels, and there are ${sources.length} samples; write one on each line, in their order`,
    );
  return sources.map((source, index) => ({ ...source, label: lines[index] }));
}

/** Loads the samples in a fixed, mixed order, since files are often sorted by class. A repeated one is left out. */
async function load(sources: SampleSource[], notes: string[]): Promise<Sample[]> {
  const keyed = sources.map((source, index) => ({
    source,
    key: createHash('sha256').update(String(index)).digest('hex'),
  }));
  const byContent = new Map<string, Sample>();
  let bytes = 0;
  let read = 0;
  for (const { source } of keyed.sort((a, b) => a.key.localeCompare(b.key))) {
    if (byContent.size === MAX_SAMPLES || (bytes > MAX_BYTES && byContent.size >= ENOUGH_SAMPLES)) break;
    const { place, label } = source;
    const request = await source.load().catch((error) => {
      throw invalid(messageOf(error).startsWith(place) ? messageOf(error) : `${place}: ${messageOf(error)}`);
    });
    const hash = createHash('sha256');
    for (const { data } of Object.values(request.inputs)) {
      const content = ArrayBuffer.isView(data) ? (data as Uint8Array) : packStrings(data as string[]);
      hash.update(content);
      bytes += content.byteLength;
    }
    byContent.set(hash.digest('hex'), { place, label, request });
    read++;
  }
  if (read < sources.length) notes.push(`${read} of the ${sources.length} samples are used`);
  if (byContent.size < read) notes.push(`${read - byContent.size} repeated samples are left out`);
  return [...byContent.values()];
}
