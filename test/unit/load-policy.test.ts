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
} from '../../ts/models/control/policy/eviction.js';
import { decideLoad, isSatisfied, mayHaveVersion, nextFailure } from '../../ts/models/control/policy/loading.js';
import { decidePoll, modelsToPoll, pollDelayMs, REMOVED } from '../../ts/models/control/policy/polling.js';
import { decideStartup, isServerReady } from '../../ts/models/control/policy/readiness.js';
import { ResidentModelLru } from '../../ts/models/control/policy/residents.js';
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
  /** Models of 30 bytes that loaded at time 0, with the time of each one's last use. Only `pinned` is pinned. */
  function loaded(uses: Record<string, number>) {
    const residents = new ResidentModelLru();
    for (const name of Object.keys(uses)) residents.set({ name, bytes: 30, lastUsed: 0, isPinned: name === 'pinned' });
    const asked: string[] = [];
    const lastUseOf = (name: string) => {
      asked.push(name);
      return uses[name];
    };
    return { residents, asked, candidates: (except = 'new') => residents.inEvictionOrder(except, lastUseOf) };
  }
  const USES = { busy: Infinity, recent: 2, old: 1 };

  test.each([
    [0, []],
    [1, ['old']],
    [31, ['old', 'recent']],
    [90, ['old', 'recent', 'busy']],
    [91, undefined],
  ])('frees %d bytes, of 90 in use, by evicting %j', (excess, expected) => {
    expect(chooseEvictions(loaded(USES).candidates(), excess)).toEqual(expected);
  });

  test('spares a pinned model, and evicts nothing for a load that would not fit beside it', () => {
    const { residents, candidates } = loaded({ pinned: 1, other: 2 });
    expect(residents.bytes).toBe(60);
    expect(chooseEvictions(candidates(), 30)).toEqual(['other']);
    expect(chooseEvictions(candidates(), 31)).toBeUndefined();
  });

  test('spares the model that is being reloaded, and counts it once', () => {
    const { residents, candidates } = loaded(USES);
    expect(chooseEvictions(candidates('old'), 1)).toEqual(['recent']);
    residents.set({ name: 'old', bytes: 5, lastUsed: 3, isPinned: false });
    expect(residents.bytes).toBe(65);
    expect(chooseEvictions(candidates(), 31)).toEqual(['recent', 'old']);
  });

  test('answers a lack of memory by evicting, then by waiting for streams to end, and at last by failing', () => {
    expect(decideOutOfMemory(loaded({ pinned: 0, ...USES }).candidates(), [30])).toEqual({
      kind: 'evict',
      name: 'old',
    });
    expect(decideOutOfMemory(loaded({ pinned: 0 }).candidates(), [30])).toEqual({ kind: 'wait' });
    expect(decideOutOfMemory(loaded({ pinned: 0 }).candidates(), [])).toEqual({ kind: 'fail' });
  });

  test('among 1,000 models asks only about those that come up for eviction', () => {
    const uses = Object.fromEntries(Array.from({ length: 1000 }, (_, index) => [`m${1000 + index}`, 0]));
    const { asked, candidates } = loaded({ ...uses, m1000: 5, m1500: 5 });
    expect(chooseEvictions(candidates(), 1)).toEqual(['m1001']);
    expect(asked).toEqual(['m1000', 'm1001']);
  });

  test('keeps the order that a sort by last use gives, through any uses and evictions', () => {
    const uses = Object.fromEntries([...'abcdefghijk'].map((name) => [name, 0]));
    const { residents, candidates } = loaded(uses);
    for (let now = 1, seed = 1; now < 300; now++) {
      seed = (seed * 48271) % 0x7fffffff;
      uses['abcdefghijk'[seed % 11]] = now;
      if (seed % 3 > 0) continue;
      const [oldest] = Object.keys(uses).sort((a, b) => uses[a] - uses[b]);
      expect(chooseEvictions(candidates(), 1)).toEqual([oldest]);
      residents.delete(oldest);
      uses[oldest] = now;
      residents.set({ name: oldest, bytes: 30, lastUsed: now, isPinned: false });
    }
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
    expect(isUnusedMember(implicit, [unloaded])).toBe(true);
    expect(isUnusedMember(implicit, [unloaded, serving('second', 'v1', { members })])).toBe(false);
    expect(isUnusedMember(serving('member'), [unloaded])).toBe(false);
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
