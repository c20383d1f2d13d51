/** Parses and prints manifests. Kubernetes reads YAML 1.1, where `yes` is not a string and `<<` merges. */

import { parseAllDocuments, stringify } from 'yaml';
import { invalid, messageOf } from '../../base/errors.js';
import { isRecord, show } from '../../base/rules.js';
import type { YamlMapping } from './service.js';

const VERSION = '1.1';

/** Parses every object in the text. A `List`, as `kubectl get` prints, is replaced by its items. */
export function parseManifests(text: string, file: string): YamlMapping[] {
  return parseAllDocuments(text, { version: VERSION }).flatMap((document) => {
    try {
      if (document.errors[0]) throw document.errors[0];
      const value: unknown = document.toJS() ?? [];
      const items = isRecord(value) && Array.isArray(value.items) ? value.items : [value].flat();
      return items.map((item) => {
        if (isRecord(item)) return item;
        throw new Error(`expected an object with apiVersion and kind, got ${show(item)}`);
      });
    } catch (error) {
      throw invalid(`${file} is not a manifest: ${messageOf(error).trimEnd()}`);
    }
  });
}

export function printManifests(manifests: readonly YamlMapping[]): string {
  const options = { version: VERSION, aliasDuplicateObjects: false, lineWidth: 0 } as const;
  return manifests.map((manifest) => stringify(manifest, options)).join('---\n');
}
