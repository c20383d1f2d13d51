/** What a caller sends to the HTTP port. */

import type { OpenTarget } from '../target.js';
import { FRAMING } from './http/framing.js';
import { openInference } from './http/inference.js';
import { MESSAGE } from './http/message.js';

export const open: OpenTarget = async (folder) => {
  const { parsers, close } = await openInference(folder);
  return { parsers: { framing: FRAMING, message: MESSAGE, ...parsers }, close };
};
