/** A load finds its folder without a scan, and still sees the repositories as a scan would. */

import { renameSync, rmSync, symlinkSync } from 'node:fs';
import { readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import { createContext } from '../../../ts/backends/context.js';
import { ModelManager } from '../../../ts/models/control/manager.js';
import { resolveOptions } from '../../../ts/options/options.js';
import { LocalRepository } from '../../../ts/repository/local.js';
import { withEngine } from '../../../ts/server/create.js';
import { echo, ensemble, folder, memoryLog, parameter, write } from '../../support/repository.js';

vi.mock('node:fs/promises', async (original) => {
  const real = await original<typeof import('node:fs/promises')>();
  return { ...real, readdir: vi.fn(real.readdir), stat: vi.fn(real.stat) };
});

afterEach(() => void vi.restoreAllMocks());

/** Runs `use` on a manager in lazy mode, after the scan that a server starts with. */
function withManager<T>(modelRepository: string[], use: (manager: ModelManager) => Promise<T>): Promise<T> {
  const { logger } = memoryLog();
  const settings = resolveOptions({ modelRepository, modelControlMode: 'lazy', modelMemoryByteSize: 100, logger });
  return withEngine(settings, async (engine) => {
    const manager = new ModelManager(await createContext(engine, settings));
    await manager.scan();
    return use(manager);
  });
}

/** What a load of the model comes to: its state, or the message of its error. */
const outcome = (manager: ModelManager, name: string) =>
  manager.load(name).then(
    ({ state }) => state,
    ({ message }) => message,
  );

const NOT_FOUND = expect.stringContaining('is not found in the repository');
const NOT_UNIQUE = expect.stringContaining('is not unique');

const emptyFolders = (count: number) =>
  Object.fromEntries(Array.from({ length: count }, (_, index) => [`tenant-${1000 + index}-ranker/`, '']));

test('loads, evictions, unloads and unknown names read as much among 600 models as among 4', async () => {
  const large = (name: string) => echo(name, { config: parameter('nereid.memory_bytes', 60) });
  const files = {
    ...large('a'),
    ...large('b'),
    ...ensemble('pipeline', ['x'], ['y'], [['b', { x: 'x' }, { y: 'y' }]]),
  };
  const countReads = (others: number) => {
    const root = folder({ ...files, ...emptyFolders(others) });
    return withManager([root], async (manager) => {
      vi.clearAllMocks();
      await manager.demand('a');
      await manager.demand('pipeline');
      expect(manager.registry.get('a').reason).toBe('evicted');
      await manager.unload('pipeline', 'unloaded', { dependents: true });
      expect(await manager.isLoadable('a', undefined)).toBe(true);
      expect(await outcome(manager, 'pipelien')).toContain("did you mean 'pipeline'?");
      write(root, echo('added'));
      expect(await outcome(manager, 'added')).toBe('READY');
      expect(vi.mocked(readdir).mock.calls.map(([path]) => path)).not.toContain(root);
      return [readdir, stat].map((read) => vi.mocked(read).mock.calls.length);
    });
  };
  const few = await countReads(1);
  expect(few).not.toContain(0);
  expect(await countReads(597)).toEqual(few);
});

test('a typo at either end of a name gets its suggestion among 600 models, new ones included', async () => {
  const root = folder({ ...echo('a'), ...emptyFolders(600) });
  await withManager([root], async (manager) => {
    for (const typo of ['enant-1300-ranker', 'zenant-1300-ranker', 'tenant-1300-rankre', 'TENANT_1300_RANKER'])
      expect(await outcome(manager, typo)).toContain("did you mean 'tenant-1300-ranker'?");
    write(root, echo('classifier'));
    expect(await outcome(manager, 'clasifier')).toContain("did you mean 'classifier'?");
  });
});

test.each([
  ['changes', () => {}],
  ['never changes, as on a mounted bucket', () => vi.spyOn(LocalRepository.prototype, 'stamp').mockResolvedValue('')],
])("folders that come and go are seen at once, if the repository's own time %s", async (_, prepare) => {
  prepare();
  const [first, second] = [folder(echo('a')), folder(echo('b'))];
  await withManager([first, second], async (manager) => {
    for (const [name, other] of [
      ['plain', 'plain'],
      ['café', 'café'.normalize('NFD')],
    ]) {
      expect(await outcome(manager, name)).toEqual(NOT_FOUND);
      write(first, echo(other));
      expect(await outcome(manager, name)).toBe('READY');
      write(second, echo(name));
      expect(await outcome(manager, name)).toEqual(NOT_UNIQUE);
      rmSync(join(first, other), { recursive: true });
      expect(await outcome(manager, name)).toBe('READY');
      rmSync(join(second, name), { recursive: true });
      expect(await outcome(manager, name)).toEqual(NOT_FOUND);
    }
  });
});

test('only the name that a scan gives a folder finds it', async () => {
  const root = folder({
    ...echo('outside'),
    ...echo('models/a'),
    ...echo('models/a/inner'),
    ...echo('models/.hidden'),
    ...echo('models/__MACOSX'),
    ...echo('models/é'),
    'models/file': '',
  });
  const paths = ['../outside', `${root}/outside`, 'a/inner', 'a/', './a', '..', '.', '', 'a\0'];
  const names = ['.hidden', '__MACOSX', 'file', 'A', 'é'.normalize('NFD'), 'a'.repeat(300), '字'.repeat(100)];
  await withManager([join(root, 'models')], async (manager) => {
    for (const name of [...paths, ...names]) expect(await outcome(manager, name), name).toEqual(NOT_FOUND);
  });
});

test('where the file system ignores case, a name still has to match its folder', async () => {
  const root = folder(echo('ranker'));
  const realStat = vi.mocked(stat).getMockImplementation();
  await withManager([root], (manager) =>
    vi.mocked(stat).withImplementation(
      (path, options) => realStat(String(path).replace(/ranker/i, 'ranker'), options),
      async () => {
        expect(await outcome(manager, 'Ranker')).toEqual(NOT_FOUND);
        expect(await outcome(manager, 'RANKER')).toEqual(NOT_FOUND);
        expect(await outcome(manager, 'ranker')).toBe('READY');
      },
    ),
  );
});

test('a link follows its target, and a missing repository fails every load until it is back', async () => {
  const [first, second, elsewhere] = [folder(echo('a')), folder(echo('b')), folder()];
  symlinkSync(join(elsewhere, 'target'), join(first, 'link'));
  await withManager([first, second], async (manager) => {
    expect(await outcome(manager, 'link')).toEqual(NOT_FOUND);
    write(elsewhere, echo('target'));
    expect(await outcome(manager, 'link')).toBe('READY');
    renameSync(second, `${second}.away`);
    await expect(manager.load('a')).rejects.toMatchObject({ code: 'UNAVAILABLE' });
    renameSync(`${second}.away`, second);
    expect(await outcome(manager, 'a')).toBe('READY');
  });
});
