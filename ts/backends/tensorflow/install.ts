import { type InstallRecipe, NO_DEPENDENCIES, ONLY_WHEELS } from '../install-recipe.js';

/** Only Linux on x64 has a separate CPU package. Elsewhere the one package has no CUDA. */
const CPU_PACKAGE = process.platform === 'linux' && process.arch === 'x64' ? 'tensorflow-cpu' : 'tensorflow';

export const install: InstallRecipe = {
  packages: [
    {
      name: 'tensorflow',
      help: 'TensorFlow, for the CPU.',
      requirement: CPU_PACKAGE,
      pipFlags: [ONLY_WHEELS, NO_DEPENDENCIES],
      aliases: ['tensorflow-cpu'],
    },
    {
      name: 'tensorflow-gpu',
      help: 'TensorFlow with CUDA and cuDNN.',
      requirement: 'tensorflow[and-cuda]',
      pipFlags: [ONLY_WHEELS],
    },
  ],
};
