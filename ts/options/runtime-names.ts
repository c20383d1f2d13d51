import { BACKEND_TABLE, type RuntimeName } from './backend-table.js';

export const RUNTIME_NAMES = BACKEND_TABLE.filter(({ runtime }) => runtime).map(({ name }) => name as RuntimeName);

/** What --runtime-path can name. Python is the user's own, so it is never installed or bundled. */
export const PATH_NAMES = [...RUNTIME_NAMES, 'python'] as const;
