import { type InstallRecipe, NO_DEPENDENCIES, ONLY_WHEELS } from '../install-recipe.js';

export const install: InstallRecipe = {
  packages: [
    { name: 'openvino', help: 'OpenVINO.', requirement: 'openvino', pipFlags: [ONLY_WHEELS, NO_DEPENDENCIES] },
  ],
};
