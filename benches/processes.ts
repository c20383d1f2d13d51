interface Process {
  stop(): Promise<void>;
}

/** Child processes that end together. */
export class Processes {
  readonly #started: Process[] = [];

  static async using<T>(work: (processes: Processes) => Promise<T>): Promise<T> {
    const processes = new Processes();
    return work(processes).finally(() => Promise.all(processes.#started.map((process) => process.stop())));
  }

  own<T extends Process>(process: T): T {
    this.#started.push(process);
    return process;
  }
}
