/** What the models that run in processes share: Python's, and those that are isolated. */

import { rm } from 'node:fs/promises';
import { listInstances } from '../config/instances.js';
import type { ModelConfig } from '../config/schema.js';
import { copyIfUploaded } from '../repository/uploads.js';
import type { Opened, OpenRequest } from './backends/backend.js';

export function describeWorkers(config: ModelConfig, version: string) {
  return {
    name: config.name,
    version,
    instances: listInstances(config.instance_group).length,
    hasSequences: Boolean(config.sequence_batching),
    isDecoupled: config.model_transaction_policy?.decoupled ?? false,
  };
}

/** A restart reads the files again, so uploaded ones are copied, to a folder that the model owns if it opens. */
export async function inLastingFolder(
  request: OpenRequest,
  open: (request: OpenRequest, ownedFolder: string | undefined) => Promise<Opened | undefined>,
): Promise<Opened | undefined> {
  const copy = await copyIfUploaded(request.folder);
  if (!copy) return open(request, undefined);
  const move = (path: string) => path.replace(request.folder, () => copy);
  const instances = request.source.instances.map((instance) => ({ ...instance, file: move(instance.file) }));
  const files = request.files.map((file) => ({ ...file, path: move(file.path), onnx: file.onnx && move(file.onnx) }));
  let opened: Opened | undefined;
  try {
    opened = await open({ ...request, folder: copy, source: { ...request.source, instances }, files }, copy);
    return opened;
  } finally {
    if (!opened) await rm(copy, { recursive: true, force: true });
  }
}
