/** Starts the processes of a run, and ends them all. */

import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import type { ServerOptions } from '../../options/options.js';
import type { BenchModelInfo } from '../bench/model.js';
import { ServingProcess } from './serving-process.js';

/** An entry that a process is serving. */
export interface ServedEntry {
  serving: ServingProcess;
  entry: BenchModelInfo;
  /** The converted model: `entry`, or a member of it. */
  network: BenchModelInfo;
  usesGpu: boolean;
}

/** Where an entry is, and what it and its converted model are called. */
export interface EntryLocation {
  repositories: string[];
  entry: string;
  network: string;
}

interface ServingProcessesOptions {
  server: ServerOptions;
  work: string;
  timeoutSeconds: number;
  signal: AbortSignal;
}

export class ServingProcesses {
  readonly #options: ServingProcessesOptions;
  readonly #processes: ServingProcess[] = [];

  constructor(options: ServingProcessesOptions) {
    this.#options = options;
  }

  async serve({ repositories, entry, network }: EntryLocation): Promise<ServedEntry> {
    const { server, work, timeoutSeconds, signal } = this.#options;
    const temporary = join(work, 'temporary');
    await mkdir(temporary, { recursive: true });
    const serving = new ServingProcess({ timeoutSeconds, signal, temporary });
    this.#processes.push(serving);
    // A cache would answer the timed requests, which repeat.
    const options = { ...server, modelRepository: repositories, responseCacheByteSize: undefined };
    const opened = await serving.call('open', options, entry, network).catch(async (error) => {
      await serving.close();
      throw error;
    });
    return {
      serving,
      ...opened,
      usesGpu: Boolean(opened.network.config?.instance_group?.some(({ kind }) => kind === 'KIND_GPU')),
    };
  }

  async close(): Promise<void> {
    await Promise.all(this.#processes.map((serving) => serving.close()));
  }
}
