import { count, type Flag } from '../../options/arguments.js';
import { LIMIT_NAMES, LIMITS } from '../../options/limits.js';
import { option, type State } from './state.js';

export const LIMIT_FLAGS: Flag<State>[] = LIMIT_NAMES.map((name) => {
  const { standard, unit, min, max, help } = LIMITS[name];
  const flagName = name.replaceAll(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
  return option(flagName, name, count(unit, min, max), `${help} Default: ${standard}`);
});
