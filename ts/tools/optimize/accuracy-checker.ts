/** Decides whether a candidate's answers are right enough, by comparing them with the original's. */

import { invalid, messageOf } from '../../base/errors.js';
import type { InferRequest } from '../../protocol/types.js';
import {
  type AgreementTask,
  type AnswerReading,
  chooseReading,
  largestError,
  measureAgreement,
  type Outputs,
  toTexts,
} from '../bench/agreement.js';
import { showPercent } from '../bench/text.js';
import { labelAccuracy, readClassNames } from './labels.js';
import { findNetworkRequests, stackRequests, varyShapes } from './network-inputs.js';
import type { CandidateResult } from './results.js';
import type { Samples } from './samples.js';
import type { ServedEntry } from './serving-processes.js';
import type { SourceModel } from './source-model.js';

export interface AccuracyOptions {
  task: AgreementTask | undefined;
  /** The largest share of answers that may change. */
  maxLoss: number;
}

type AccuracyResult = Pick<CandidateResult, 'status' | 'reason' | 'agreement' | 'outputError' | 'accuracy'>;

/** The relative error of FP32's rounding, and of the TF32 that a GPU computes FP32 in. */
const ROUNDING = { cpu: 1e-4, gpu: 5e-3 };
/** Rounding may still swap two answers that nearly tie. */
const ROUNDING_AGREEMENT = 0.99;
/** With fewer samples, agreement on all of them is too likely to be luck. */
const MIN_JUDGED = 48;
/** How many of an ensemble's samples its converted member also gets by itself. */
const NETWORK_SAMPLES = 16;
/** A candidate's error on another shape may be this many times its largest on the samples. */
const SHAPE_ERROR_FACTOR = 4;

/** A request to the entry, or to the converted model within it. */
interface Probe {
  to: 'entry' | 'network';
  request: InferRequest;
}

/** A model's answers to the samples, its network's to those that it gets for them, and both's to other shapes. */
interface Answers {
  entry: Outputs[];
  network: Outputs[];
  otherShapes: Outputs[];
}

/** How a candidate's answers compare with the original's. */
interface Comparison {
  agreement: number;
  hasNumbers: boolean;
  holdsForOtherShapes: boolean;
  /** Whether they differ by no more than rounding. */
  isRounding: boolean;
}

export class AccuracyChecker {
  readonly #samples: Samples;
  readonly #options: AccuracyOptions;
  readonly #isEnsemble: boolean;
  readonly #otherShapes: Probe[] = [];
  #reading: AnswerReading;
  #networkRequests: InferRequest[] = [];
  #wanted: Answers = { entry: [], network: [], otherShapes: [] };
  /** The classes' names. Undefined unless the samples' labels are scored. */
  #classNames: string[] | undefined;

  private constructor({ entry, network }: ServedEntry, samples: Samples, options: AccuracyOptions) {
    this.#samples = samples;
    this.#options = options;
    this.#isEnsemble = entry.name !== network.name;
    this.#reading = chooseReading(entry, options.task);
  }

  /** Records the original's answers. */
  static async create(
    sourceModel: SourceModel,
    original: ServedEntry,
    samples: Samples,
    options: AccuracyOptions,
    notes: string[],
  ): Promise<AccuracyChecker> {
    const checker = new AccuracyChecker(original, samples, options);
    await checker.#record(sourceModel, original);
    await checker.#settleTask(sourceModel, original, notes);
    return checker;
  }

  /** What agreement measures. */
  get task(): AgreementTask {
    return this.#reading.task;
  }

  /** Requests for the converted model, from the first samples. */
  get networkRequests(): InferRequest[] {
    return this.#networkRequests;
  }

  get original(): AccuracyResult {
    return { status: 'accepted', agreement: 1, outputError: 0, accuracy: this.#accuracy(this.#wanted.entry) };
  }

  /** A candidate of less precision than its source `isLossy`, however well it matches. */
  async check(served: ServedEntry, isLossy: boolean): Promise<AccuracyResult> {
    const given = await this.#ask(served);
    const outputError = largestError(given.network, this.#wanted.network);
    const shapeError = largestError(given.otherShapes, this.#wanted.otherShapes);
    const agreement = this.#agreement(given.entry, outputError);
    const rounding = served.usesGpu ? ROUNDING.gpu : ROUNDING.cpu;
    const reason = this.#rejectionReason({
      agreement,
      hasNumbers: Number.isFinite(outputError),
      holdsForOtherShapes: shapeError <= rounding + SHAPE_ERROR_FACTOR * outputError,
      isRounding: !isLossy && outputError <= rounding && agreement >= ROUNDING_AGREEMENT,
    });
    const accuracy = Number.isFinite(outputError) ? this.#accuracy(given.entry) : undefined;
    return { status: reason ? 'rejected' : 'accepted', reason, agreement, outputError, accuracy };
  }

  #rejectionReason({ agreement, hasNumbers, holdsForOtherShapes, isRounding }: Comparison): string | undefined {
    const { areReal, judged } = this.#samples;
    const { maxLoss } = this.#options;
    if (!hasNumbers) return 'its outputs are NaN, or have other shapes';
    if (!holdsForOtherShapes) return 'it gives other answers at another batch size or length';
    if (isRounding) return undefined;
    if (!areReal) return 'it may differ by more than rounding, which only real samples can allow; pass --input-data';
    if (1 - agreement > maxLoss + 1e-9)
      return `its agreement is below the ${showPercent(1 - maxLoss)} that --max-loss allows`;
    if (judged.length < MIN_JUDGED)
      return `it may differ by more than rounding, and ${judged.length} samples are too few to allow that; give 64 or more`;
    return undefined;
  }

  async #record(sourceModel: SourceModel, original: ServedEntry): Promise<void> {
    const { serving, entry, network } = original;
    const { judged, areReal } = this.#samples;
    const answers: Outputs[] = [];
    for (const { place, request } of judged) {
      const answer = await serving.call('answer', entry.name, request).catch((error) => {
        const fix = areReal ? '' : '; if the model needs real values or other sizes, pass --input-data or --shape';
        throw invalid(`model '${entry.name}' fails on ${place}: ${messageOf(error)}${fix}`);
      });
      answers.push(answer);
    }
    const first = judged.slice(0, NETWORK_SAMPLES).map(({ request }) => request);
    this.#networkRequests = await findNetworkRequests(sourceModel, serving, first);
    const probes = [
      ...varyShapes(network, this.#networkRequests).map((request): Probe => ({ to: 'network', request })),
      ...(this.#isEnsemble ? stackRequests(entry, first) : []).map((request): Probe => ({ to: 'entry', request })),
    ];
    const otherShapes: Outputs[] = [];
    for (const probe of probes) {
      // A candidate need not take a shape that the original refuses.
      const answer = await serving.call('answer', original[probe.to].name, probe.request).catch(() => undefined);
      if (!answer) continue;
      this.#otherShapes.push(probe);
      // A label or a box may change with the least error, so only numbers are compared here.
      otherShapes.push(keep(answer, (_, { datatype }) => datatype !== 'BYTES'));
    }
    const ownAnswers = this.#isEnsemble ? await serving.answerEach(network.name, this.#networkRequests) : answers;
    this.#wanted = { entry: answers, network: ownAnswers, otherShapes };
  }

  /** Labels that the original's answers bear out show a classifier. A task that the samples cannot show is given up. */
  async #settleTask(sourceModel: SourceModel, { entry }: ServedEntry, notes: string[]): Promise<void> {
    const { judged, areReal } = this.#samples;
    const answers = this.#wanted.entry;
    const asked = this.#options.task;
    const mayClassify = this.#reading.task === 'classification' || (!asked && this.#reading.task === 'outputs');
    const classifier = chooseReading(entry, 'classification');
    const isVector = ({ output }: AnswerReading) =>
      (answers[0]?.[output]?.shape.slice(1).filter((size) => size > 1).length ?? 2) < 2;
    if (asked === 'embedding' && !isVector(this.#reading))
      throw invalid(
        `--task=embedding needs one vector for each row, and '${this.#reading.output}' has more axes; optimize the pipeline that pools it`,
      );

    const labels = new Set(judged.map(({ label }) => label));
    if (mayClassify && isVector(classifier) && labels.size > 1 && !labels.has(undefined)) {
      const names = await readClassNames(sourceModel, classifier.output);
      if (labelAccuracy(judged, answers, classifier.output, names) > 0) {
        this.#classNames = names;
        this.#reading = classifier;
      } else
        notes.push(
          `no sample's label, such as '${judged[0]?.label}', is the original's answer; name a class by its label or number`,
        );
    }
    const { task } = measureAgreement(this.#reading, answers, answers, this.#queries());
    if (areReal && task !== this.#reading.task)
      notes.push(`the samples are too few or too alike to judge by ${this.#reading.task}`);
    else if (areReal && task === 'outputs' && !asked)
      notes.push('the task is not known; for a classifier or an embedding model, pass --task');
    this.#reading = { ...this.#reading, task };
  }

  async #ask(served: ServedEntry): Promise<Answers> {
    const { serving, entry, network } = served;
    const answers = await serving.answerEach(
      entry.name,
      this.#samples.judged.map(({ request }) => request),
    );
    const otherShapes: Outputs[] = [];
    for (const { to, request } of this.#otherShapes)
      otherShapes.push(await serving.call('answer', served[to].name, request));
    const ownAnswers = this.#isEnsemble ? await serving.answerEach(network.name, this.#networkRequests) : answers;
    return { entry: answers, network: ownAnswers, otherShapes };
  }

  /** With no task, the converted model's error counts. With one, so does that of each output which the task leaves unread. */
  #agreement(given: Outputs[], networkError: number): number {
    const { task, output } = this.#reading;
    const wanted = this.#wanted.entry;
    if (task === 'outputs') return Math.max(0, 1 - networkError);
    // An ensemble's other outputs, such as a label and its score, follow from the task's.
    const unread = wanted.map((outputs) => keep(outputs, (name) => name !== output && !this.#isEnsemble));
    const { share } = measureAgreement(this.#reading, given, wanted, this.#queries());
    return Math.max(0, Math.min(share, 1 - largestError(given, unread)));
  }

  #queries(): string[] {
    return this.#samples.judged.map(({ request: { inputs } }) => (inputs.text ? toTexts(inputs.text).join() : ''));
  }

  #accuracy(answers: Outputs[]): number | undefined {
    return this.#classNames && labelAccuracy(this.#samples.judged, answers, this.#reading.output, this.#classNames);
  }
}

function keep(outputs: Outputs, isKept: (name: string, tensor: Outputs[string]) => boolean): Outputs {
  return Object.fromEntries(Object.entries(outputs).filter(([name, tensor]) => isKept(name, tensor)));
}
