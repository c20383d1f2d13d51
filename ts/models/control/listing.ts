/** Finds the members of pulled pipelines, which a list of models for callers leaves out. */

import { join } from 'node:path';
import { kindOf } from '../../base/files.js';
import { PULL_RECORD_FILE } from '../../repository/layout.js';
import { type MemberLoadDependencies, readMembers } from './members.js';

type ListingContext = Omit<MemberLoadDependencies, 'load'>;

/** Returns `names` without the members of the pulled pipelines among them. */
export async function withoutPulledMembers(names: ReadonlySet<string>, context: ListingContext): Promise<string[]> {
  // A member is named `ENTRY-ROLE`, so no other model's folder need be read.
  const prefixes = [...names].flatMap((name) => [...name.matchAll(/-/g)].map(({ index }) => name.slice(0, index)));
  const members = new Set<string>();
  for (const entry of new Set(prefixes.filter((prefix) => names.has(prefix)))) {
    // A repository that cannot be read must not fail the list of the models that are serving.
    for (const member of await pulledMembers(entry, context).catch(() => [])) members.add(member);
  }
  return [...names].filter((name) => !members.has(name));
}

async function pulledMembers(entry: string, { registry, scanner, settings }: ListingContext): Promise<string[]> {
  const folder = await scanner.lookUp(entry);
  // In a bucket the names alone decide, which saves a request for each pipeline.
  if (!folder || !(folder.remote || (await kindOf(join(folder.path, PULL_RECORD_FILE))) === 'file')) return [];
  const steps = registry.get(entry)?.members ?? (await readMembers(folder, settings));
  return steps.filter((name) => name.startsWith(`${entry}-`));
}
