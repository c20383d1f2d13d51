/** The hub's address and the user's token, from where Hugging Face's own clients take them. */

import { readFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { parseBoolean } from '../../base/boolean.js';
import { invalid } from '../../base/errors.js';

export interface HubSettings {
  /** The hub's URL, without a final slash. */
  endpoint: string;
  token: HubToken | undefined;
}

export interface HubToken {
  secret: string;
  /** Where the token came from, as an error message should name it. */
  origin: string;
}

export function isOffline(): boolean {
  return parseBoolean(process.env.HF_HUB_OFFLINE ?? '') === true;
}

export async function readHubSettings(): Promise<HubSettings> {
  const endpoint = process.env.HF_ENDPOINT || 'https://huggingface.co';
  if (/^[^/]*\/\/[^/]*@/.test(endpoint)) throw invalid('HF_ENDPOINT cannot hold a user or a password; set HF_TOKEN');
  if (!/^https?:\/\//.test(endpoint) || !URL.canParse(endpoint))
    throw invalid(`HF_ENDPOINT must be a URL such as https://huggingface.co, got '${endpoint}'`);
  const token = await findToken();
  if (token && !/^[\x21-\x7e]+$/.test(token.secret))
    throw invalid(`${token.origin} has a space or a character that no token has; copy it again`);
  return { endpoint: endpoint.replace(/\/+$/, ''), token };
}

async function findToken(): Promise<HubToken | undefined> {
  const { HF_TOKEN, HF_TOKEN_PATH, HF_HOME, XDG_CACHE_HOME, HF_HUB_DISABLE_IMPLICIT_TOKEN = '' } = process.env;
  if (HF_TOKEN?.trim()) return { secret: HF_TOKEN.trim(), origin: 'HF_TOKEN' };
  if (parseBoolean(HF_HUB_DISABLE_IMPLICIT_TOKEN)) return undefined;
  const home = HF_HOME || join(XDG_CACHE_HOME || join(homedir(), '.cache'), 'huggingface');
  const file = (HF_TOKEN_PATH || join(home, 'token')).replace(/^~(?=\/)/, homedir());
  const secret = (await readFile(file, 'utf8').catch(() => '')).trim();
  return secret ? { secret, origin: `the token in ${file}` } : undefined;
}
