/** Installs llama.cpp and pulls the tests' language model, so that test files which run side by side need not. */

import { chatModelFile } from '../benches/language-model.js';

console.log(await chatModelFile());
