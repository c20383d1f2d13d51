import { type InstallRecipe, NO_DEPENDENCIES, ONLY_WHEELS } from '../install-recipe.js';

export const install: InstallRecipe = {
  packages: [
    {
      name: 'fil',
      help: 'Treelite, for the tree models of XGBoost, LightGBM and scikit-learn.',
      requirement: 'treelite',
      pipFlags: [ONLY_WHEELS, NO_DEPENDENCIES],
      // A checkpoint loads only in the major version that wrote it.
      bound: '<5',
      aliases: ['treelite', 'xgboost', 'lightgbm'],
    },
  ],
};
