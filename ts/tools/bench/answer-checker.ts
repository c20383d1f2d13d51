/** Checks the answers of the models in a benchmark: against `validation_data`, and against the first model's. */

import { invalid, messageOf } from '../../base/errors.js';
import { suggest } from '../../base/suggest.js';
import type { InferRequest, Tensor } from '../../protocol/types.js';
import {
  type Agreement,
  type AnswerReading,
  chooseReading,
  largestError,
  measureAgreement,
  type Outputs,
} from './agreement.js';
import { readElements } from './fit-request.js';
import type { InputFileRequest } from './input-file.js';
import type { BenchModelInfo } from './model.js';
import type { BenchTarget } from './target.js';
import { showNumber } from './text.js';
import type { Workload, WorkloadOptions } from './workload.js';

/** How many requests' answers are compared between models. */
const MAX_COMPARED = 128;

/** The relative error that `validation_data` allows. It leaves room for a GPU's TF32, and for few printed digits. */
const VALIDATION_TOLERANCE = 2e-3;

/** A lower agreement than this may alarm, so the report says what it was measured on. */
const CLOSE_AGREEMENT = 0.99;

/** What a checker needs of a benchmark's options. */
interface CheckedRun {
  workload: WorkloadOptions;
  schedule: { timeoutSeconds: number };
}

export class AnswerChecker {
  readonly #target: BenchTarget;
  readonly #run: CheckedRun;
  /** The first model that answered. `shapes` describes its requests. */
  #baseline: { name: string; shapes: string; reading: AnswerReading; answers: Outputs[] } | undefined;

  constructor(target: BenchTarget, run: CheckedRun) {
    this.#target = target;
    this.#run = run;
  }

  /** Throws if an answer differs from `validation_data`. `sent` is how many requests that and the comparison took. */
  async check(
    subject: BenchModelInfo,
    { requests }: Workload,
    notes: string[],
  ): Promise<{ agreement?: Agreement; sent: number }> {
    const { streams, isOneOfMany } = this.#run.workload;
    const written = streams.flat();
    const validates = written.some(({ expected }) => expected);
    if (subject.isDecoupled || subject.sequenceIds) {
      if (validates) notes.push('validation_data is not checked for a stateful or decoupled model');
      return { sent: 0 };
    }
    const chosen = requests.slice(0, validates ? undefined : isOneOfMany ? MAX_COMPARED : 0);
    const answers: Outputs[] = [];
    for (const [index, request] of chosen.entries()) {
      const signal = AbortSignal.timeout(Math.ceil(this.#run.schedule.timeoutSeconds * 1000));
      const response = await this.#target.infer(subject.name, request, signal).catch((error) => {
        if (validates) throw invalid(`${written[index]?.place} failed: ${messageOf(error)}`);
        notes.push(`its answers are not compared, since a request failed: ${messageOf(error)}`);
      });
      if (!response) return { sent: index + 1 };
      if (written[index]) validate(written[index], response.outputs);
      if (index < MAX_COMPARED) answers.push(response.outputs);
    }
    if (validates) notes.push(`the answers to ${chosen.length} requests match validation_data`);
    const agreement = isOneOfMany ? this.#compare(subject, chosen, answers) : undefined;
    if (agreement && agreement.share < CLOSE_AGREEMENT && written.length === 0)
      notes.push('its agreement is on generated inputs, which say little about accuracy; pass --input-data');
    return { agreement, sent: chosen.length };
  }

  /** Gives undefined for a model that takes other requests than the first, or lacks its outputs. */
  #compare(subject: BenchModelInfo, requests: InferRequest[], answers: Outputs[]): Agreement | undefined {
    const shapes = JSON.stringify(requests.map(({ inputs }) => Object.values(inputs).map(({ shape }) => shape)));
    this.#baseline ??= { name: subject.name, shapes, reading: chooseReading(subject), answers };
    const { reading, answers: wanted } = this.#baseline;
    const names = Object.keys(wanted[0] ?? {});
    // Each export of one model names its output differently.
    const renamed = answers.map((outputs): Outputs => {
      const [only, another] = Object.values(outputs);
      return only && !another && names.length === 1 ? { [String(names[0])]: only } : outputs;
    });
    const isAlike = shapes === this.#baseline.shapes && names.every((name) => renamed[0]?.[name]);
    return isAlike ? measureAgreement(reading, renamed, wanted) : undefined;
  }
}

function validate({ place, expected }: InputFileRequest, outputs: Outputs): void {
  const names = Object.keys(outputs);
  for (const [written, { content }] of expected ?? []) {
    const what = `${place}: validation_data for '${written}'`;
    const given = outputs[names.length === 1 && expected?.size === 1 ? String(names[0]) : written];
    if (!given) throw invalid(`${what} names no output of the model; ${suggest(written, names)}`);
    const row = readElements(given.datatype, content, what);
    // With --batch-size, every row of the request is the same.
    const first = { ...given, data: given.data.slice(0, row.length) } as Tensor;
    const isWhole = given.data.length === row.length * (given.shape[0] ?? 1) || given.data.length === row.length;
    if (!isWhole) throw invalid(`${what} has ${row.length} values, and the model gave the shape [${given.shape}]`);
    const error = largestError([{ first }], [{ first: { ...given, data: row } as Tensor }]);
    if (error > (/^(FP|BF)/.test(given.datatype) ? VALIDATION_TOLERANCE : 0))
      throw invalid(`${what} differs from the model's answer, by a relative error of ${showNumber(error)}`);
  }
}
