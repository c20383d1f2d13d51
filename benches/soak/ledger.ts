/** Holds each request against what became of it. */

export type Problem = 'lost' | 'doubled' | 'wrong' | 'unexplained';
type Outcome = 'right' | 'refused' | 'left' | 'excused' | Problem;

export interface Expectation {
  model: string;
  way: string;
  /** The values of each response, in order. */
  answers: number[][];
  /** The request is bad, and must fail so. */
  refusal?: RegExp;
  /** Its caller cancels it, and may be told so. */
  isCancelled?: boolean;
  /** From when a fault may have touched it, if that is before it was sent. */
  since?: number;
}

interface Entry extends Expectation {
  since: number;
  received: number;
  problem?: Problem;
  settle(isRight: boolean): void;
}

interface Excuse {
  models: readonly string[];
  error: RegExp;
  until: number;
}

const [MOST_EXAMPLES, MOST_SHOWN_VALUES] = [20, 8];

export class Ledger {
  readonly counts: Record<Outcome, number> = {
    right: 0,
    refused: 0,
    left: 0,
    excused: 0,
    lost: 0,
    doubled: 0,
    wrong: 0,
    unexplained: 0,
  };
  /** Right answers, by model and by way. */
  readonly coverage = { model: new Map<string, number>(), way: new Map<string, number>() };
  /** The first few of each problem. */
  readonly examples: { problem: Problem; text: string }[] = [];
  readonly #open = new Map<string, Entry>();
  readonly #excuses: Excuse[] = [];

  get openCount(): number {
    return this.#open.size;
  }

  /** Resolves when the request is over, to whether it got its right answer. */
  expect(id: string, expectation: Expectation): Promise<boolean> {
    const since = expectation.since ?? performance.now();
    return new Promise((settle) => this.#open.set(id, { ...expectation, since, received: 0, settle }));
  }

  answer(id: string, values: ArrayLike<number>): void {
    const entry = this.#open.get(id);
    if (!entry) {
      this.report('doubled', `request ${id} got an answer after its end`);
      return;
    }
    const expected = entry.refusal ? [] : entry.answers[entry.received];
    entry.received++;
    if (!expected) this.#blame(id, entry, 'doubled', `${entry.received} responses, of ${entry.answers.length}`);
    else if (values.length !== expected.length || expected.some((value, at) => value !== values[at]))
      this.#blame(id, entry, 'wrong', `expected ${show(expected)}, got ${show(values)}`);
  }

  /** The server has said its last word on the request. */
  end(id: string, error?: string): void {
    const entry = this.#open.get(id);
    if (entry) this.#close(id, entry, this.#judge(id, entry, error));
    else this.report('doubled', `request ${id} ended twice${error ? `, with ${error}` : ''}`);
  }

  /** Its caller has hung up, and can hear no more of it. */
  leave(id: string): void {
    const entry = this.#open.get(id);
    if (entry) this.#close(id, entry, 'left');
  }

  /** Counts all that is still open as lost. */
  giveUp(): void {
    for (const [id, entry] of this.#open) this.#close(id, entry, this.#blame(id, entry, 'lost', 'it never ended'));
  }

  /** Allows that error to the requests for those models that are open at any time during the fault. */
  async excusing(models: readonly string[], error: RegExp, fault: () => Promise<void>): Promise<void> {
    const excuse = { models, error, until: Number.POSITIVE_INFINITY };
    this.#excuses.push(excuse);
    await fault().finally(() => {
      excuse.until = performance.now();
    });
  }

  report(problem: Problem, text: string): void {
    if (this.counts[problem]++ < MOST_EXAMPLES) this.examples.push({ problem, text });
  }

  #judge(id: string, entry: Entry, error: string | undefined): Outcome {
    const { received, answers, refusal, isCancelled } = entry;
    if (error === undefined && received >= answers.length) return 'right';
    if (error === undefined)
      return this.#blame(id, entry, 'lost', `it ended after ${received} responses, of ${answers.length}`);
    if (refusal?.test(error)) return 'refused';
    if (isCancelled && error.startsWith('CANCELLED')) return 'left';
    return this.#isExcused(entry, error) ? 'excused' : this.#blame(id, entry, 'unexplained', error);
  }

  #isExcused({ model, since }: Entry, text: string): boolean {
    return this.#excuses.some(
      ({ models, error, until }) => since <= until && models.includes(model) && error.test(text),
    );
  }

  /** A request counts once, for its first problem. */
  #blame(id: string, entry: Entry, problem: Problem, text: string): Problem {
    if (!entry.problem) this.report(problem, `request ${id} to ${entry.model} over ${entry.way}: ${text}`);
    entry.problem ??= problem;
    return problem;
  }

  #close(id: string, entry: Entry, outcome: Outcome): void {
    this.#open.delete(id);
    const isRight = !entry.problem && outcome === 'right';
    if (!entry.problem) this.counts[outcome]++;
    for (const by of isRight ? (['model', 'way'] as const) : [])
      this.coverage[by].set(entry[by], (this.coverage[by].get(entry[by]) ?? 0) + 1);
    entry.settle(isRight);
  }
}

function show(values: ArrayLike<number>): string {
  return `${values.length} values [${Array.from(values).slice(0, MOST_SHOWN_VALUES).join(', ')}]`;
}
