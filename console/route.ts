/** The page to show is in the URL's fragment, so that the console works under any prefix. */

import { Store } from './store.js';

export const MODEL_TABS = { activity: 'Activity', try: 'Try it', config: 'Tensors and config', requests: 'Requests' };

export type ModelTab = keyof typeof MODEL_TABS;

export type Route = { page: 'overview' | 'requests' } | { page: 'model'; name: string; tab: ModelTab };

export const route = new Store(readRoute());
addEventListener('hashchange', () => route.set(readRoute()));

export function modelLink(name: string, tab: ModelTab = 'activity'): string {
  return `#/models/${encodeURIComponent(name)}${tab === 'activity' ? '' : `/${tab}`}`;
}

function readRoute(): Route {
  const [, page, encoded, tab = ''] = location.hash.split('/');
  if (page === 'requests') return { page };
  if (page !== 'models' || !encoded) return { page: 'overview' };
  // Unlike `decodeURIComponent`, this takes any text.
  const name = new URLSearchParams(`name=${encoded.replaceAll(/[+&]/g, encodeURIComponent)}`).get('name') ?? '';
  return { page: 'model', name, tab: Object.hasOwn(MODEL_TABS, tab) ? (tab as ModelTab) : 'activity' };
}
