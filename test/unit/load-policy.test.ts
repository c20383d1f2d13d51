import { describe, expect, test } from 'vitest';
import {
  decideMemberLoad,
  ensemblesToReload,
  ensemblesUsing,
  isUnusedMember,
} from '../../ts/models/control/policy/ensembles.js';
import {
  chooseEvictions,
  decideOutOfMemory,
  defaultBudget,
  mustAwaitDrain,
  type ResidentModel,
} from '../../ts/models/control/policy/eviction.js';
import { decideLoad, isSatisfied, mayHaveVersion, nextFailure } from '../../ts/models/control/policy/loading.js';
import { decidePoll, modelsToPoll, pollDelayMs, REMOVED } from '../../ts/models/control/policy/polling.js';
import { decideStartup, isServerReady } from '../../ts/models/control/policy/readiness.js';
import type { ModelControlState } from '../../ts/models/control/policy/state.js';

const SECOND = 1000;
const versions = new Map([['1', {}]]);

/** A model that serves from a folder with the fingerprint `files`. */
function serving(name: string, files = 'v1', more: Partial<ModelControlState> = {}): ModelControlState {
  return { name, versions, serving: { fingerprint: files }, triedFingerprint: files, ...more };
}

/** A model whose config or files came with its load request. */
function uploaded(name: string, more: Partial<ModelControlState> = {}): ModelControlState {
  return { name, versions, serving: { fingerprint: undefined }, ...more };
}

function evicted(name: string, more: Partial<ModelControlState> = {}): ModelControlState {
  return { name, versions, triedFingerprint: 'v1', ...more };
}

/** The state of `model` after a load of the folder `files` has failed at the time `at`. */
function afterFailure(
  model: ModelControlState | undefined,
  files: string,
  at: number,
  isStorageError = false,
): ModelControlState {
  const failure = nextFailure(model, { at, fingerprint: files, isStorageError });
  return { name: 'm', ...model, triedFingerprint: files, failure };
}

describe('a load', () => {
  test.each(['lazily', 'if-changed', 'always'] as const)('(%s) of a new or evicted model goes ahead', (when) => {
    expect(decideLoad(undefined, when, 'v1', 0)).toBe('load');
    expect(decideLoad(evicted('m'), when, 'v1', 0)).toBe('load');
    expect(isSatisfied(evicted('m'), when)).toBe(false);
  });

  test('by the API replaces a model only if its files have changed', () => {
    expect(isSatisfied(serving('m'), 'if-changed')).toBe(false);
    expect(decideLoad(serving('m', 'v1'), 'if-changed', 'v1', 0)).toBe('keep');
    expect(decideLoad(serving('m', 'v1'), 'if-changed', 'v2', 0)).toBe('load');
  });

  test('that brings its own config always goes ahead, and a plain one then restores the repository', () => {
    expect(decideLoad(serving('m'), 'if-changed', undefined, 0)).toBe('load');
    expect(decideLoad(uploaded('m'), 'if-changed', undefined, 0)).toBe('load');
    expect(decideLoad(uploaded('m'), 'if-changed', 'v1', 0)).toBe('load');
  });

  test('for a request keeps whatever serves, without a look at the folder', () => {
    expect(isSatisfied(serving('m'), 'lazily')).toBe(true);
    expect(decideLoad(serving('m', 'v1'), 'lazily', 'v2', 0)).toBe('keep');
  });

  test('can be forced on unchanged files', () => {
    expect(decideLoad(serving('m', 'v1'), 'always', 'v1', 0)).toBe('load');
  });

  test('can bring any version of a model that is new, and only the known ones of another', () => {
    expect(mayHaveVersion([], '7')).toBe(true);
    expect(['2', '7', undefined].map((version) => mayHaveVersion(['1', '2'], version))).toEqual([true, false, true]);
  });
});

describe('a broken model in lazy mode', () => {
  test('under steady requests is retried after 10 seconds, then twice as long each time, up to 10 minutes', () => {
    let model: ModelControlState | undefined;
    const attempts: number[] = [];
    for (let second = 0; second <= 1900; second++) {
      if (decideLoad(model, 'lazily', 'broken', second * SECOND) === 'repeat-error') continue;
      attempts.push(second);
      model = afterFailure(model, 'broken', second * SECOND);
    }
    expect(attempts).toEqual([0, 10, 30, 70, 150, 310, 630, 1230, 1830]);
  });

  test('is retried at once when its files change, and then backs off from the start', () => {
    const twice = afterFailure(afterFailure(undefined, 'broken', 0), 'broken', 10 * SECOND);
    expect(decideLoad(twice, 'lazily', 'edited', 11 * SECOND)).toBe('load');
    const edited = afterFailure(twice, 'edited', 11 * SECOND);
    expect(decideLoad(edited, 'lazily', 'edited', 20 * SECOND)).toBe('repeat-error');
    expect(decideLoad(edited, 'lazily', 'edited', 21 * SECOND)).toBe('load');
  });

  test('is retried at once by the load API', () => {
    expect(decideLoad(afterFailure(undefined, 'broken', 0), 'if-changed', 'broken', 1)).toBe('load');
  });
});

describe('polling', () => {
  /** The decisions of successive polls that see these fingerprints, while the model's state stays the same. */
  function poll(model: ModelControlState | undefined, seen: string[], { now = 0, isBusy = false } = {}): string[] {
    let pendingFingerprint: string | undefined;
    return seen.map((fingerprint) => {
      const decision = decidePoll(model, { fingerprint, pendingFingerprint, isBusy }, now);
      pendingFingerprint = decision === 'wait' ? fingerprint : undefined;
      return decision;
    });
  }

  test('loads a new folder once it has stopped growing', () => {
    expect(poll(undefined, ['a third', 'half', 'all', 'all'])).toEqual(['wait', 'wait', 'wait', 'load']);
  });

  test('reloads a changed model, and leaves an unchanged one', () => {
    expect(poll(serving('m', 'v1'), ['v1', 'v2', 'v2'])).toEqual(['ignore', 'wait', 'load']);
  });

  test('unloads a removed model, but not one whose folder is missing only while it is swapped', () => {
    expect(poll(serving('m'), [REMOVED, REMOVED])).toEqual(['wait', 'unload']);
    expect(poll(serving('m'), [REMOVED, 'v2', 'v2'])).toEqual(['wait', 'wait', 'load']);
  });

  test('leaves a model alone while it is loading', () => {
    expect(poll(serving('m'), ['v2', 'v2'], { isBusy: true })).toEqual(['ignore', 'ignore']);
  });

  test('never retries broken files until they change', () => {
    const model = afterFailure(serving('m'), 'broken', 0);
    expect(poll(model, ['broken', 'fixed', 'fixed'], { now: 3600 * SECOND })).toEqual(['ignore', 'wait', 'load']);
  });

  test("retries unchanged files after a store's outage, once the back-off is over", () => {
    const model = afterFailure(undefined, 'v1', 0, true);
    expect(poll(model, ['v1', 'v1'], { now: 9 * SECOND })).toEqual(['ignore', 'ignore']);
    expect(poll(model, ['v1', 'v1'], { now: 10 * SECOND })).toEqual(['wait', 'load']);
  });

  test('covers new and removed folders, but no model that never had one, and none that was not selected', () => {
    const models = [serving('kept'), serving('removed'), uploaded('registered')];
    expect(modelsToPoll(['kept', 'new'], models, undefined)).toEqual(['kept', 'new', 'removed']);
    expect(modelsToPoll(['kept', 'new'], models, ['removed', 'absent'])).toEqual(['removed']);
  });

  test('comes back within 3 seconds while a change settles, and never overflows a timer', () => {
    expect(pollDelayMs(15 * SECOND, false)).toBe(15 * SECOND);
    expect(pollDelayMs(15 * SECOND, true)).toBe(3 * SECOND);
    expect(pollDelayMs(SECOND, true)).toBe(SECOND);
    expect(pollDelayMs(2 ** 40, false)).toBe(2 ** 31 - 1);
  });
});

describe('eviction', () => {
  const resident = (name: string, lastUsed: number, isPinned = false): ResidentModel => ({
    name,
    bytes: 30,
    lastUsed,
    isPinned,
  });
  const residents = [resident('busy', Infinity), resident('recent', 2), resident('old', 1)];

  test.each([
    [10, []],
    [11, ['old']],
    [41, ['old', 'recent']],
    [100, ['old', 'recent', 'busy']],
    [101, undefined],
  ])('makes room for %d bytes, with 90 of 100 in use, by evicting %j', (bytes, expected) => {
    expect(chooseEvictions(residents, bytes, 100)).toEqual(expected);
  });

  test('spares a pinned model, and evicts nothing for a load that would not fit beside it', () => {
    const withPinned = [resident('pinned', 1, true), resident('other', 2)];
    expect(chooseEvictions(withPinned, 70, 100)).toEqual(['other']);
    expect(chooseEvictions(withPinned, 71, 100)).toBeUndefined();
  });

  test('answers a lack of memory by evicting, then by waiting for streams to end, and at last by failing', () => {
    const pinned = resident('pinned', 0, true);
    expect(decideOutOfMemory([pinned, ...residents], [30])).toEqual({ kind: 'evict', name: 'old' });
    expect(decideOutOfMemory([pinned], [30])).toEqual({ kind: 'wait' });
    expect(decideOutOfMemory([pinned], [])).toEqual({ kind: 'fail' });
  });

  test('lets evicted models stream on until they take more than the budget', () => {
    expect(mustAwaitDrain([60, 40], 100)).toBe(false);
    expect(mustAwaitDrain([60, 41], 100)).toBe(true);
  });

  test("has a default budget of half the GPUs' memory, or else half the host's", () => {
    expect(defaultBudget([16, 24], 1000)).toBe(20);
    expect(defaultBudget([], 1001)).toBe(500);
  });
});

describe('an ensemble', () => {
  const members = ['member'];

  test("that is loaded by the API picks up its members' changes, but keeps an uploaded member", () => {
    const load = { when: 'if-changed', isPolled: false } as const;
    expect(decideMemberLoad(undefined, load)).toBe('if-changed');
    expect(decideMemberLoad(serving('member'), load)).toBe('if-changed');
    expect(decideMemberLoad(uploaded('member'), load)).toBe('skip');
  });

  test.each([
    { when: 'lazily', isPolled: false },
    { when: 'always', isPolled: false },
    { when: 'if-changed', isPolled: true },
  ] as const)('that the server loads itself (%j) loads only members that have no versions', (load) => {
    expect(decideMemberLoad(undefined, load)).toBe('lazily');
    expect(decideMemberLoad(afterFailure(undefined, 'broken', 0), load)).toBe('lazily');
    expect(decideMemberLoad(serving('member'), load)).toBe('skip');
    expect(decideMemberLoad(evicted('member'), load)).toBe('skip');
  });

  const models = [
    serving('loaded', 'v1', { members }),
    evicted('evicted', { members }),
    uploaded('uploaded', { members }),
    afterFailure({ name: 'failed', members }, 'v1', 0),
    serving('unrelated', 'v1', { members: ['other'] }),
  ];

  test('is unloaded ahead of its member, unless it never loaded', () => {
    expect(ensemblesUsing('member', models)).toEqual(['loaded', 'evicted', 'uploaded']);
  });

  test('is reloaded when a member changes if it serves from the repository, or in poll mode if it failed', () => {
    const fromFolders = models.filter(({ name }) => name !== 'evicted');
    expect(ensemblesToReload('member', models, false)).toEqual(['loaded']);
    expect(ensemblesToReload('member', fromFolders, true)).toEqual(['loaded', 'failed']);
  });

  test('leaves a member unused only if nobody else has loaded it or calls it', () => {
    const implicit = serving('member', 'v1', { isImplicit: true });
    const unloaded = { name: 'first', members };
    expect(isUnusedMember('member', [implicit, unloaded])).toBe(true);
    expect(isUnusedMember('member', [implicit, unloaded, serving('second', 'v1', { members })])).toBe(false);
    expect(isUnusedMember('member', [serving('member'), unloaded])).toBe(false);
  });
});

describe('the start', () => {
  const broken = { attempted: 2, failed: ['m'], errorCodes: ['missing-runtime', 'syntax'] };
  const lacksRuntime = { attempted: 2, failed: ['m'], errorCodes: ['missing-runtime'] };

  test('of an empty repository succeeds', () => {
    expect(decideStartup({ attempted: 0, failed: [], errorCodes: [] }, {})).toEqual({ kind: 'serve', blockers: [] });
  });

  test('fails on a broken model, or if told to go on leaves the server unready', () => {
    expect(decideStartup(broken, {})).toEqual({ kind: 'exit' });
    expect(decideStartup(broken, { exitOnError: false })).toEqual({ kind: 'serve', blockers: ['m'] });
    expect(decideStartup(broken, { exitOnError: false, strictReadiness: false })).toEqual({
      kind: 'serve',
      blockers: [],
    });
  });

  test('goes on without a missing runtime, unless no model is left or the options are strict', () => {
    expect(decideStartup(lacksRuntime, {})).toEqual({ kind: 'serve', blockers: [] });
    expect(decideStartup({ ...lacksRuntime, attempted: 1 }, {})).toEqual({ kind: 'exit' });
    expect(decideStartup(lacksRuntime, { exitOnError: true })).toEqual({ kind: 'exit' });
    expect(decideStartup(lacksRuntime, { strictReadiness: true })).toEqual({ kind: 'serve', blockers: ['m'] });
  });

  test('makes the server ready once it is over and no failure blocks it', () => {
    expect(isServerReady(undefined, undefined)).toBe(false);
    expect(isServerReady(undefined, new Set(['m']))).toBe(false);
    expect(isServerReady(undefined, new Set())).toBe(true);
  });

  test('leaves readiness to the required models, where an evicted one counts', () => {
    expect(isServerReady([serving('a'), evicted('b')], new Set(['m']))).toBe(true);
    expect(isServerReady([serving('a'), undefined], new Set())).toBe(false);
    expect(isServerReady([afterFailure(undefined, 'broken', 0)], new Set())).toBe(false);
  });
});
