/** Finds out whether padding changes a text model's answers, which its files do not always say. */

import { toNumbers } from '../../protocol/floats.js';
import type { Server } from '../../server/types.js';
import { memberName } from './configs.js';

/** Two test texts. The second is longer, so that the first is padded when they share a batch. */
const TEXTS = ['A good film.', 'Ada Lovelace left London for Paris in 1843, and it was not a bad journey at all.'];

/** The difference allowed, as a fraction of an output's largest value. A GPU's TF32 rounds by up to a thousandth. */
const TOLERANCES: Record<string, number> = { FP32: 2e-3, FP16: 2e-2 };

/** Runs a text through the ONNX model of `entry`, alone and then beside a longer one. With `hasContext`, after a question. */
export async function paddingChangesAnswers(server: Server, entry: string, hasContext: boolean): Promise<boolean> {
  const model = memberName(entry, { role: 'onnx' });
  const names = (await server.metadata(model)).inputs.map(({ name }) => name);
  const run = async (texts: string[]) => {
    const inputs: Record<string, string[]> = hasContext
      ? { text: texts.map(() => 'Who?'), text_pair: texts }
      : { text: texts };
    const tokens = await server.infer(memberName(entry, { role: 'tokenizer' }), { inputs, outputs: names });
    return (await server.infer(model, { inputs: tokens.outputs })).outputs;
  };
  const alone = await run(TEXTS.slice(0, 1));
  const together = await run(TEXTS);
  return Object.entries(alone).some(([name, { datatype, shape, data }]) => {
    const padded = together[name];
    const tolerance = TOLERANCES[datatype];
    // The first text's values come first, unless an axis after the tokens' has grown too.
    if (!padded || !tolerance || shape.slice(2).join() !== padded.shape.slice(2).join()) return false;
    const own = toNumbers({ datatype, data });
    const beside = toNumbers(padded);
    const largest = own.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
    return own.some((value, index) => Math.abs(value - (beside[index] ?? 0)) > tolerance * largest);
  });
}
