/** Prints a continuation as it is made: PROMPT [URL]. Ctrl-C closes the socket, which stops the model. */

import { createClient } from 'nereid-server/client';

const [prompt = 'The sea', url = 'ws://localhost:8000'] = process.argv.slice(2);
const request = { inputs: { prompt: { data: [prompt], shape: [1] } }, parameters: { max_tokens: 40 } };

process.stdout.write(prompt);
for await (const { outputs } of createClient(url).stream('generate', request))
  process.stdout.write(String(outputs.text?.data[0]));
process.stdout.write('\n');
