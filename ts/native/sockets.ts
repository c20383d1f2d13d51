/** Reads and writes on a plain socket's file descriptor, which never wait. */

import { addonFunction } from './loader.js';

export const readSocket = addonFunction('readSocket');
export const writeSocket = addonFunction('writeSocket');
