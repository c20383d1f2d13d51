/** Watches one JavaScript instance for calls that never return. */

import type { Logger } from '../../base/logger.js';
import type { ScriptInstanceSlot } from '../../native/addon.js';

/** Runs until the model is unloaded or `closing` aborts. The hung calls have failed when `onHang` is called. */
export function watchForHangs(
  slot: ScriptInstanceSlot,
  closing: AbortSignal,
  log: Logger,
  onHang: (problem: string) => void,
): void {
  const check = closing.aborted || slot.isClosed() ? null : slot.checkForHang();
  if (!check) return;
  setTimeout(watchForHangs, Math.ceil(check.nextCheckMs), slot, closing, log, onHang).unref();
  if (check.hung) onHang(check.hung);
  if (check.warning) log.warn(check.warning);
}
