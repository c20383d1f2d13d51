/** How the cost of a request grows with the connections, and with the size of its tensors. */

import { showNumber } from '../../ts/tools/bench/text.js';
import { type Contender, compare } from '../compare.js';
import { remote } from '../contender.js';
import { Host } from '../host.js';
import { addModel, digits, EXAMPLE_REPOSITORY, echo, UNBATCHED } from '../models.js';
import { needProc, residentBytes } from '../proc.js';
import type { Run } from '../suite.js';

/** The input and the output of a super-resolution model, and ten times each. */
const TENSOR_VALUES = [1, 4, 10, 40].map((times) => times * 3 * 540 * 960);
const TENSOR_CALLERS = 2;

export async function connections(run: Run): Promise<void> {
  const { workload } = await digits(run);
  const options = { modelRepository: EXAMPLE_REPOSITORY, models: workload.models, backendConfig: UNBATCHED };
  const server = await Host.start(run.processes, 'nereid', options);
  const contenders = [10, 100, 1000].map((callers) =>
    remote(`${showNumber(callers)} connections`, server, 'HTTP JSON', { ...workload, callers }),
  );
  const title = '**digits**, unbatched, HTTP JSON, with a request in flight on every connection';
  run.show({
    title,
    columns: ['cpuMicrosecondsPerRow', 'cpuRatio', 'rowsPerSecond', 'p99Ms'],
    rows: await compare(contenders, run),
  });
}

export async function bytes(run: Run): Promise<void> {
  needProc();
  const contenders: Contender[] = [];
  for (const values of TENSOR_VALUES) {
    const { config, workload } = echo(values, TENSOR_CALLERS);
    const size = values * Float32Array.BYTES_PER_ELEMENT;
    const inFlight = TENSOR_CALLERS * size;
    await addModel(run.scratch, 'echo', config);
    // A server for each size, since a process has one peak.
    const options = { modelRepository: run.scratch, httpMaxInputSize: 2 * size, maxQueueByteSize: 2 * inFlight };
    const server = await Host.start(run.processes, 'nereid', options);
    const idle = residentBytes(server.pid, 'VmRSS');
    const load = remote(`${showNumber(size / 1e6)} MB`, server, 'HTTP binary', workload);
    const measure = async (seconds: number) => {
      const figures = await load.measure(seconds);
      const growth = residentBytes(server.pid, 'VmHWM') - idle;
      return {
        ...figures,
        cpuNanosecondsPerByte: (1000 * (figures.cpuMicrosecondsPerRow as number)) / size,
        megabytesInFlight: inFlight / 1e6,
        peakGrowthMegabytes: growth / 1e6,
        growthOverInFlight: growth / inFlight,
      };
    };
    contenders.push({ name: load.name, measure });
  }
  run.show({
    title: `One tensor echoed, HTTP binary, ${TENSOR_CALLERS} callers. Its bytes count once, though they go both ways`,
    columns: [
      'cpuNanosecondsPerByte',
      'rowsPerSecond',
      'megabytesInFlight',
      'peakGrowthMegabytes',
      'growthOverInFlight',
    ],
    rows: await compare(contenders, run),
  });
}
