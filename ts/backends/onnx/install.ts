import { type InstallRecipe, NO_DEPENDENCIES, ONLY_WHEELS } from '../install-recipe.js';

export const install: InstallRecipe = {
  packages: [
    {
      name: 'onnxruntime',
      help: 'A newer ONNX Runtime than the one that comes with Nereid.',
      requirement: 'onnxruntime',
      pipFlags: [ONLY_WHEELS, NO_DEPENDENCIES],
      aliases: ['onnx'],
    },
    {
      name: 'onnxruntime-gpu',
      help: 'ONNX Runtime with CUDA and cuDNN.',
      requirement: 'onnxruntime-gpu[cuda,cudnn]',
      pipFlags: [ONLY_WHEELS],
    },
  ],
};
