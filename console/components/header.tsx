import { useRef } from 'preact/hooks';
import { apiKey } from '../api.js';
import type { Route } from '../route.js';
import { Store, useStore } from '../store.js';
import { KeyForm } from './key-form.js';

const THEME_ITEM = 'nereid-theme';

/** `light` or `dark`, or an empty string to follow the system. */
export const theme = new Store(localStorage.getItem(THEME_ITEM) ?? '');
theme.subscribe((chosen) => {
  localStorage.setItem(THEME_ITEM, chosen);
  document.documentElement.style.colorScheme = chosen;
});

function switchTheme(): void {
  const system = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light';
  const next = (theme.value || system) === 'dark' ? 'light' : 'dark';
  theme.set(next === system ? '' : next);
}

export function Header({ page }: { page: Route['page'] }) {
  const key = useStore(apiKey);
  const dialog = useRef<HTMLDialogElement>(null);
  return (
    <header class="top">
      <div class="top-row">
        <a class="brand" href="#/" aria-label="Nereid">
          <img src="icon.svg" alt="" width="26" height="26" />
          <span>Nereid</span>
        </a>
        <nav aria-label="Console">
          <a href="#/" aria-current={page === 'overview' ? 'page' : undefined}>
            Overview
          </a>
          <a href="#/requests" aria-current={page === 'requests' ? 'page' : undefined}>
            Requests
          </a>
        </nav>
        <button type="button" class="quiet" onClick={() => dialog.current?.showModal()}>
          {key ? 'Key set' : 'Key'}
        </button>
        <button type="button" class="quiet icon" aria-label="Switch between light and dark" onClick={switchTheme}>
          <svg viewBox="0 0 20 20" width="18" height="18" aria-hidden="true">
            <circle cx="10" cy="10" r="7.5" fill="none" stroke="currentColor" stroke-width="1.5" />
            <path d="M10 2.5a7.5 7.5 0 0 1 0 15z" fill="currentColor" />
          </svg>
        </button>
      </div>
      <dialog ref={dialog} aria-label="API key">
        <KeyForm onDone={() => dialog.current?.close()} />
      </dialog>
    </header>
  );
}
