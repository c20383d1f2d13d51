import { useState } from 'preact/hooks';
import { messageOf } from '../ts/base/errors.js';

export interface Action {
  isBusy: boolean;
  /** Why the last run failed. */
  error: string | undefined;
  /** Does nothing while an earlier run goes on. */
  run(work: () => Promise<unknown>): Promise<void>;
}

/** The state of something that a viewer starts, such as a load. */
export function useAction(onEnd?: () => void): Action {
  const [state, setState] = useState<Omit<Action, 'run'>>({ isBusy: false, error: undefined });
  const run = async (work: () => Promise<unknown>) => {
    if (state.isBusy) return;
    setState({ isBusy: true, error: undefined });
    const error = await Promise.resolve()
      .then(work)
      .then(() => undefined, messageOf);
    setState({ isBusy: false, error });
    onEnd?.();
  };
  return { ...state, run };
}
