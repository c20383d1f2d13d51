/** Records each request of a soak, and checks its responses against what was expected. */

export type Problem = 'lost' | 'doubled' | 'wrong' | 'unexplained';
type Outcome = 'right' | 'refused' | 'left' | 'excused' | Problem;

export interface Expectation {
  model: string;
  transport: string;
  /** The values of each response, in order. */
  answers: number[][];
  /** The error that the request must fail with, if it is invalid. */
  refusal?: RegExp;
  /** Whether the caller cancels the request, so that a cancellation error is allowed. */
  isCancelled?: boolean;
  /** The time from which a fault may have affected the request, if that is before it was sent. */
  since?: number;
}

interface Entry extends Expectation {
  since: number;
  received: number;
  problem?: Problem;
  settle(isRight: boolean): void;
}

interface AllowedError {
  models: readonly string[];
  error: RegExp;
  until: number;
}

const MOST_EXAMPLES = 20;
const MOST_SHOWN_VALUES = 8;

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
  /** The number of right answers, by model and by transport. */
  readonly coverage = { model: new Map<string, number>(), transport: new Map<string, number>() };
  /** The first few examples of each kind of problem. */
  readonly examples: { problem: Problem; text: string }[] = [];
  readonly #open = new Map<string, Entry>();
  readonly #allowedErrors: AllowedError[] = [];

  get openCount(): number {
    return this.#open.size;
  }

  /** Records a request. The promise resolves when the request ends, to whether it got its right answer. */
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
    if (!expected) this.#recordProblem(id, entry, 'doubled', `${entry.received} responses, of ${entry.answers.length}`);
    else if (values.length !== expected.length || expected.some((value, at) => value !== values[at]))
      this.#recordProblem(id, entry, 'wrong', `expected ${show(expected)}, got ${show(values)}`);
  }

  /** Records that the server has ended the request, with an error or without. */
  end(id: string, error?: string): void {
    const entry = this.#open.get(id);
    if (entry) this.#close(id, entry, this.#judge(id, entry, error));
    else this.report('doubled', `request ${id} ended twice${error ? `, with ${error}` : ''}`);
  }

  /** Records that the request's caller has disconnected, so that no more responses can arrive. */
  leave(id: string): void {
    const entry = this.#open.get(id);
    if (entry) this.#close(id, entry, 'left');
  }

  /** Counts all that is still open as lost. */
  giveUp(): void {
    for (const [id, entry] of this.#open)
      this.#close(id, entry, this.#recordProblem(id, entry, 'lost', 'it never ended'));
  }

  /** Runs `fault`, and allows `error` for requests to `models` that are open at any time during it. */
  async allowingError(models: readonly string[], error: RegExp, fault: () => Promise<void>): Promise<void> {
    const excuse = { models, error, until: Number.POSITIVE_INFINITY };
    this.#allowedErrors.push(excuse);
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
      return this.#recordProblem(id, entry, 'lost', `it ended after ${received} responses, of ${answers.length}`);
    if (refusal?.test(error)) return 'refused';
    if (isCancelled && error.startsWith('CANCELLED')) return 'left';
    return this.#isExcused(entry, error) ? 'excused' : this.#recordProblem(id, entry, 'unexplained', error);
  }

  #isExcused({ model, since }: Entry, text: string): boolean {
    return this.#allowedErrors.some(
      ({ models, error, until }) => since <= until && models.includes(model) && error.test(text),
    );
  }

  /** Records a problem with a request. Only its first problem is counted. */
  #recordProblem(id: string, entry: Entry, problem: Problem, text: string): Problem {
    if (!entry.problem) this.report(problem, `request ${id} to ${entry.model} over ${entry.transport}: ${text}`);
    entry.problem ??= problem;
    return problem;
  }

  #close(id: string, entry: Entry, outcome: Outcome): void {
    this.#open.delete(id);
    const isRight = !entry.problem && outcome === 'right';
    if (!entry.problem) this.counts[outcome]++;
    for (const by of isRight ? (['model', 'transport'] as const) : [])
      this.coverage[by].set(entry[by], (this.coverage[by].get(entry[by]) ?? 0) + 1);
    entry.settle(isRight);
  }
}

function show(values: ArrayLike<number>): string {
  return `${values.length} values [${Array.from(values).slice(0, MOST_SHOWN_VALUES).join(', ')}]`;
}
