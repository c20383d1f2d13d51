import { require } from '../../base/package.js';
import { type InstallRecipe, ONLY_WHEELS } from '../install-recipe.js';
import { buildTorchBridge } from './runtime.js';

/** PyTorch is removing TorchScript. 2.16 no longer writes it, and is the last release known to run it. */
const TORCH_BOUND = '<2.17';

export const install: InstallRecipe = {
  packages: [
    {
      name: 'pytorch',
      help: 'PyTorch, for the CPU and GPUs.',
      requirement: 'torch',
      pipFlags: [ONLY_WHEELS],
      bound: TORCH_BOUND,
      aliases: ['torch', 'libtorch', 'pytorch_libtorch'],
    },
    // An install replaces the runtime's folder, so each name brings all three.
    ...['torchvision', 'torchaudio'].map((name) => ({
      name,
      help: 'PyTorch, with the operators of torchvision and torchaudio.',
      requirement: name,
      pipFlags: [ONLY_WHEELS, `torch${TORCH_BOUND}`, 'torchvision', 'torchaudio'],
    })),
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
