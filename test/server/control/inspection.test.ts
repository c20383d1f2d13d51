import { expect, test, vi } from 'vitest';
import { createContext } from '../../../ts/backends/context.js';
import { ModelManager } from '../../../ts/models/control/manager.js';
import { resolveOptions } from '../../../ts/options/options.js';
import { withEngine } from '../../../ts/server/create.js';
import { scale } from '../../support/onnx.js';
import { folder, memoryLog } from '../../support/repository.js';

test("a load inspects each version's file once, however many instances it has", async () => {
  const root = folder({
    'm/config.pbtxt': 'version_policy { all { } } instance_group { count: 3 kind: KIND_CPU }',
    'm/1/model.onnx': scale(1),
    'm/2/model.onnx': scale(2),
  });
  const settings = resolveOptions({ modelRepository: root, logger: memoryLog().logger });
  await withEngine(settings, async (engine) => {
    const inspect = vi.spyOn(engine.inspection, 'inspect');
    const open = vi.spyOn(engine.runtimes, 'open');
    const manager = new ModelManager(await createContext(engine, settings));
    expect((await manager.load('m')).instances).toHaveLength(3);
    expect(inspect.mock.calls).toEqual([[`${root}/m/1/model.onnx`], [`${root}/m/2/model.onnx`]]);
    // With a summary, the backend does not read the graph itself.
    const summarized = { onnxSummary: expect.stringContaining('"y"') };
    expect(open.mock.calls.map(([, , options]) => options)).toMatchObject([summarized, summarized]);
  });
});
