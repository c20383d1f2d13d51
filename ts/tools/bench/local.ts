/** The benchmark target that loads a repository's models in this process, and calls them through the library. */

import { parseLossless } from '../../base/json.js';
import { Engine } from '../../native/engine.js';
import type { ServerOptions } from '../../options/options.js';
import { createServer } from '../../server/create.js';
import { ProtocolService } from '../../service/service.js';
import { type BenchTarget, type ModelInferenceCounts, type PartialModelConfigJson, sendThrough } from './target.js';

export async function openLocal(options: ServerOptions): Promise<BenchTarget> {
  // Lazy mode loads the models that a model's code calls. Memory is unlimited, since an eviction would be timed.
  const server = await createServer({
    ...options,
    models: [],
    modelControlMode: 'lazy',
    modelMemoryByteSize: Number.MAX_SAFE_INTEGER,
  });
  const service = new ProtocolService(Engine.attach(server.engineId));
  const loadAlone = async (model: string, config?: PartialModelConfigJson) => {
    for (const { name, state } of server.models) if (state === 'READY') await server.unload(name);
    await server.load(model, { config });
  };
  return {
    title: 'in-process',
    streams: true,
    isBinary: true,
    listModels: async () => [...new Set((await server.index()).map(({ name }) => name))],
    open: (model, version) => loadAlone(model).then(() => server.metadata(model, version)),
    config: async (model, version) => parseLossless(await service.config(model, version)) as PartialModelConfigJson,
    statistics: async (model, version) =>
      (JSON.parse(await service.statistics(model, version)) as { model_stats: ModelInferenceCounts[] }).model_stats,
    prepare: (model, request, isDecoupled) => sendThrough(server, model, request, isDecoupled),
    infer: (model, request, signal) => server.infer(model, request, { signal }),
    reload: loadAlone,
    async close() {
      service.engine.detach();
      await server.close({ timeoutMs: 1000 });
    },
  };
}
