/** Runs one check, and sends its finding to the runner. Its arguments are a module of checks, a name and a device. */

import type { Device } from '../../benches/networks.js';
import type { Check } from './check.js';

const [module, name, device] = process.argv.slice(2) as [string, string, Device];
const { CHECKS }: { CHECKS: Check[] } = await import(module);
const check = CHECKS.find((check) => check.name === name) as Check;

// The runner has been killed. The group holds this check's own processes too.
process.on('disconnect', () => process.kill(0, 'SIGKILL'));

try {
  const finding = await check.run(device);
  process.send?.(finding, () => process.exit(0));
} catch (error) {
  console.error(error);
  const detail = error instanceof Error ? error.message : String(error);
  process.send?.({ detail }, () => process.exit(1));
}
