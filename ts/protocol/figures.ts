/** Prints the figures of a status, for the console and `nereid status` alike. A missing figure is a dash. */

import type { PoolStatus } from './status.js';

const POOL_TITLES = {
  pinned: 'Pinned memory',
  response_cache: 'Response cache',
  queues: 'Queued requests',
  responses: 'Unread responses',
  models: 'Loaded models',
};

const MISSING = '–';
const BYTE_UNITS = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];

const SHORT = new Intl.NumberFormat('en-US', { maximumSignificantDigits: 3 });
const WHOLE = new Intl.NumberFormat('en-US', { maximumFractionDigits: 0 });

/** Three significant digits, or all the whole ones. */
export function formatNumber(value: number | null | undefined): string {
  if (value === null || value === undefined) return MISSING;
  return value >= 100 ? WHOLE.format(value) : SHORT.format(Number(value.toFixed(2)));
}

export function formatDuration(ms: number | null | undefined): string {
  if (ms === null || ms === undefined) return MISSING;
  if (ms > 0 && ms < 0.1) return `${formatNumber(Math.round(ms * 1000))} µs`;
  return ms < 999.5 ? `${formatNumber(ms)} ms` : `${formatNumber(ms / 1000)} s`;
}

export function formatBytes(bytes: number | null): string {
  if (bytes === null) return MISSING;
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), BYTE_UNITS.length - 1);
  return `${formatNumber(bytes / 1024 ** power)} ${BYTE_UNITS[power]}`;
}

/** `share` is from 0 to 1. */
export function formatPercent(share: number | null): string {
  return share === null ? MISSING : `${share >= 0.1 ? Math.round(share * 100) : formatNumber(share * 100)}%`;
}

/** A long time in its largest unit, such as `3 h`. */
export function formatAge(seconds: number): string {
  const units = { d: 86_400, h: 3600, min: 60 };
  const [unit, length] = Object.entries(units).find(([, length]) => seconds >= length) ?? ['s', 1];
  return `${Math.floor(Math.max(seconds, 0) / length)} ${unit}`;
}

export function poolTitle({ name, gpu }: PoolStatus): string {
  return name === 'cuda' ? `GPU ${gpu} inputs` : POOL_TITLES[name];
}
