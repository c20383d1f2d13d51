/** How late the timers of an app that embeds the server fire, under full load. */

import type { WireFormat } from '../clients/remote.js';
import { type Contender, compare } from '../compare.js';
import { remote } from '../contender.js';
import { Host } from '../host.js';
import { addModel, digits, echo, miniLmAtLength } from '../models.js';
import { type Run, unlessUnavailable } from '../suite.js';
import type { Workload } from '../workload.js';

const IMAGE_VALUES = 3 * 224 * 224;
const IMAGE_CALLERS = 16;
const TOKENS = 32;

export async function eventLoop(run: Run): Promise<void> {
  const small = await digits(run);
  const image = echo(IMAGE_VALUES, IMAGE_CALLERS);
  const text = await unlessUnavailable(run, 'MiniLM', miniLmAtLength(TOKENS));
  await addModel(run.scratch, 'digits', '', small.model.file);
  await addModel(run.scratch, 'echo', image.config);
  if (text) await addModel(run.scratch, 'minilm', '', text.model.file);
  const server = await Host.start(run.processes, 'nereid', { modelRepository: run.scratch });

  const watched = (what: string, wire: WireFormat, workload: Workload): Contender => {
    const load = remote(`${what}, ${wire}, ${workload.callers} callers`, server, wire, workload);
    const measure = async (seconds: number) => {
      await server.call('watchLoop');
      return { ...(await load.measure(seconds)), ...(await server.call('stopWatchingLoop')) };
    };
    return { name: load.name, measure };
  };
  const contenders = [
    watched('digits', 'HTTP JSON', small.workload),
    watched('3×224×224 FP32 echoed', 'HTTP JSON', image.workload),
    ...(text ? [watched('MiniLM', 'HTTP JSON', text.workload)] : []),
  ];
  run.show({
    title: "How late a 1 ms timer fires on the server's main thread",
    columns: ['loopDelayP99Ms', 'loopDelayMaxMs', 'rowsPerSecond'],
    rows: await compare(contenders, run),
  });
}
