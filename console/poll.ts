import { useEffect, useRef, useState } from 'preact/hooks';
import { codeOf, type NereidError } from '../ts/base/errors.js';
import { apiKey, call } from './api.js';
import { Store, useStore } from './store.js';

const INTERVAL_MS = 2000;
const TIMEOUT_MS = 8000;

/** When the server stopped answering, or undefined while it answers. */
export const offlineSince = new Store<number | undefined>(undefined);

export interface Polled<Reply> {
  /** The last reply. It stays while the server is gone. */
  data?: Reply | undefined;
  /** Why the server refuses the call. */
  error?: NereidError | undefined;
  refresh(): void;
}

/** Reads a route again and again, while the tab is in view. */
export function usePoll<Reply>(path: string): Polled<Reply> {
  const key = useStore(apiKey);
  const [state, setState] = useState<Omit<Polled<Reply>, 'refresh'> & { path?: string }>({});
  const refresh = useRef(() => {});
  useEffect(() => {
    let timer: number | undefined;
    let latest = 0;
    const poll = async () => {
      const turn = ++latest;
      clearTimeout(timer);
      if (document.hidden) return;
      const outcome = await call<Reply>(path, { signal: AbortSignal.timeout(TIMEOUT_MS) }).then(
        (data) => ({ data, error: undefined }),
        (error: NereidError) => ({ data: undefined, error }),
      );
      if (turn !== latest) return;
      // An error with no status is a reply that broke off.
      const isGone = outcome.error && (!outcome.error.status || codeOf(outcome.error) === 'UNAVAILABLE');
      offlineSince.set(isGone ? (offlineSince.value ?? Date.now()) : undefined);
      if (!isGone) setState({ ...outcome, path });
      timer = setTimeout(poll, INTERVAL_MS);
    };
    refresh.current = poll;
    document.addEventListener('visibilitychange', poll);
    void poll();
    return () => {
      latest++;
      clearTimeout(timer);
      document.removeEventListener('visibilitychange', poll);
    };
  }, [path, key]);
  return { ...(state.path === path && state), refresh: () => refresh.current() };
}
