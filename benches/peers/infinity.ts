/** Infinity, an embedding server, with its ONNX engine and its default batching. */

import { cp } from 'node:fs/promises';
import { basename, join } from 'node:path';
import type { Command } from '../command.js';
import { freePorts } from '../ports.js';
import { torchEnvironment } from '../python.js';
import type { Run } from '../suite.js';
import { peerEnvironment } from './environment.js';
import { startPeer } from './start.js';

/** Serves the reranker or mean-pooled model in `folder` under that folder's name. The server is returned paused. */
export async function startInfinity(run: Run, folder: string): Promise<Command> {
  const environment = await peerEnvironment('infinity', await torchEnvironment());
  const ports = await freePorts();
  // Infinity writes an optimized graph and new configs into the model's folder.
  const copy = join(run.scratch, 'infinity');
  await cp(folder, copy, { recursive: true, dereference: true });
  const command = [
    join(environment, 'bin/infinity_emb'),
    'v2',
    `--model-id=${copy}`,
    `--served-model-name=${basename(folder)}`,
    '--engine=optimum',
    '--device=cpu',
    // Its ONNX engine does not read the model's pooling, and takes the first token unless it is told.
    '--pooling-method=mean',
    '--no-model-warmup',
    '--url-prefix=/v1',
    '--host=127.0.0.1',
    `--port=${ports.http}`,
    '--log-level=warning',
  ];
  const env = { HF_HUB_OFFLINE: '1', HF_HOME: run.scratch, INFINITY_HOME: run.scratch };
  const server = await startPeer({ command, env, readyPath: '/health' }, { ...run, environment, ports });
  server.pause();
  return server;
}
