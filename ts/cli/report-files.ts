import { access, constants } from 'node:fs/promises';
import { dirname } from 'node:path';
import { invalid } from '../base/errors.js';
import { kindOf } from '../base/files.js';

/** Checks the files of `--json` and `--html` before a run, which may be long. */
export async function checkReportFiles(state: { json?: string; html?: string; inputData: string[] }): Promise<void> {
  for (const name of ['json', 'html'] as const) {
    const file = state[name];
    if (file === undefined) continue;
    const kind = await kindOf(file);
    const isWritable = await access(kind === 'file' ? file : dirname(file), constants.W_OK).then(
      () => kind !== 'folder',
      () => false,
    );
    if (!isWritable)
      throw invalid(`--${name} cannot write ${file}; name a file in a folder that exists and that you may write to`);
    if (state.inputData.includes(file))
      throw invalid(`--${name} would replace ${file}, which --input-data reads; name another file`);
  }
}
