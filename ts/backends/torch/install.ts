import { require } from '../../base/package.js';
import { type InstallRecipe, ONLY_WHEELS } from '../install-recipe.js';
import { buildTorchBridge } from './runtime.js';

export const install: InstallRecipe = {
  packages: [
    // PyTorch is removing TorchScript. 2.16 no longer writes it, and is the last release known to run it.
    {
      name: 'pytorch',
      help: 'PyTorch, for the CPU and GPUs.',
      requirement: 'torch',
      pipFlags: [ONLY_WHEELS],
      bound: '<2.17',
      aliases: ['torch', 'libtorch', 'pytorch_libtorch'],
    },
  ],

  async finish(installation, _folder, { logger }) {
    const probe: { version: string; hasCuda: boolean; gpuCount: number } = require(
      await buildTorchBridge(installation, logger),
    );
    logger.info(
      `PyTorch ${probe.version} is ready, ${probe.hasCuda ? `and sees ${probe.gpuCount} GPUs` : 'for the CPU only'}`,
    );
  },
};
