/** A Python model stays the one that was loaded, whatever is written to its files. */

import { expect, test } from 'vitest';
import { FIRST_LINE, pythonModel, run } from '../support/python-models.js';
import { type Files, memoryLog, serve, write } from '../support/repository.js';

const [CRASH, RAISE] = [13, 14];

/** `initialize` is one line, and `y` an expression. */
const model = (initialize: string, y: string) =>
  pythonModel(
    'm',
    `
    def initialize(self, args):
        import importlib, inspect, io, pathlib, runpy, sqlite3, subprocess
        globals().update(locals(), here=pathlib.Path(__file__).parent)
        ${initialize}
    def execute(self, requests):
        if x(requests[0])[0] == ${CRASH}: os._exit(3)
        if x(requests[0])[0] == ${RAISE}: raise ValueError("asked")
        return [y(${y})]`,
  );

async function start(files: Files) {
  const { logger, log } = memoryLog();
  const served = await serve(files, { logger });
  const y = (x = 0) => run(served.server, 'm', x);
  return { ...served, log, y, crash: () => expect(y(CRASH)).rejects.toThrow('Python process') };
}

test('imports, at a restart or in a request, get the sources that were loaded, until a reload', async () => {
  const release = (value: number) => ({
    ...model(
      'from . import near; import shared.part; self.values = near.value, shared.part.value',
      `${value}, *self.values, importlib.import_module("lazy").value`,
    ),
    ...Object.fromEntries(['1/near', 'shared/part', '1/lazy'].map((name) => [`m/${name}.py`, `value = ${value}`])),
  });
  const { server, root, log, y, crash } = await start(release(1));
  write(root, release(2));
  expect(await y()).toEqual([1, 1, 1, 1]);
  await crash();
  expect(await y()).toEqual([1, 1, 1, 1]);
  await expect(y(RAISE)).rejects.toThrow('asked');
  await expect.poll(log).toContain(`"${root}/m/1/model.py", line ${FIRST_LINE + 6}`);
  await server.load('m');
  expect(await y()).toEqual([2, 2, 2, 2]);
});

test.each([
  ['other data', 'weight.txt', '', 'float((here / "weight.txt").read_text())'],
  ['another source, read as text,', 'weight.py', 'w = ', 'runpy.run_path(str(here / "weight.py"))["w"]'],
])('a restart that finds %s fails with its name, until a reload', async (_, name, prefix, read) => {
  const { server, root, get, y, crash } = await start({
    ...model(`self.w = ${read}`, 'self.w'),
    [`m/1/${name}`]: `${prefix}1`,
  });
  write(root, { [`m/1/${name}`]: `${prefix}22` });
  expect(await y()).toEqual([1]);
  await crash();
  const problem = expect.stringContaining(`${root}/m/1/${name} has changed since the model was loaded; load`);
  await expect(y()).rejects.toMatchObject({ code: 'UNAVAILABLE', message: problem });
  expect(await get('/v2/models/m/ready')).toMatchObject({ error: problem });
  await server.load('m');
  expect(await y()).toEqual([22]);
});

test('a restart is not stopped by files that were written again with the same bytes', async () => {
  const read = 'float((here / "weight.txt").read_text()) * runpy.run_path(str(here / "scale.py"))["scale"]';
  const files = { ...model(`self.w = ${read}`, 'self.w'), 'm/1/weight.txt': '1', 'm/1/scale.py': 'scale = 1' };
  const { root, y, crash } = await start(files);
  write(root, files);
  await crash();
  expect(await y()).toEqual([1]);
  write(root, { 'm/1/weight.txt': '2' });
  await crash();
  await expect(y()).rejects.toThrow('weight.txt has changed');
});

test('a model that reads its own source, as `torch.jit.script` does, gets the one that was loaded', async () => {
  const release = (value: number) =>
    model('self.source = inspect.getsource(self.execute)', `int(self.source.split("*")[-1][0]) *${value}`);
  const { root, y, crash } = await start(release(2));
  write(root, release(3));
  await crash();
  expect(await y()).toEqual([4]);
});

test('a release that arrives during the load is not what a restart runs', async () => {
  const edit = 'f"sed -i s/41/42/ {__file__}"';
  const { y, crash } = await start(model(`subprocess.run(${edit}, shell=True, check=True)`, '41'));
  await crash();
  expect(await y()).toEqual([41]);
});

test("the model's own writes do not stop a restart, and it imports the code that it generates", async () => {
  const initialize = [
    'subprocess.run("echo value = $PPID > generated.py", shell=True, cwd=here)',
    'self.journal, self.store = open(here / "journal", "a"), sqlite3.connect(here / "store")',
  ];
  const writes = [
    'print("served", file=self.journal, flush=True)',
    'self.store.execute(f"create table t{os.getpid()} (a)")',
    '(here / "late.py").write_text("value = 7")',
    '(here / "next").write_text("new")',
    'os.replace(here / "next", here / "state")',
    'io.FileIO(here / "raw", "w").write(b"new")',
    'os.write(os.open(here / "low", flags=os.O_WRONLY), b"new")',
    'np.ones(1).tofile(str(here / "array"))',
    'os.truncate(here / "grown", 3)',
    '(here / "removed").unlink(missing_ok=True)',
  ];
  const values = 'importlib.import_module("generated").value - os.getpid(), importlib.import_module("late").value';
  const written = ['generated.py', 'late.py', 'journal', 'store', 'state', 'raw', 'low', 'array', 'grown', 'removed'];
  const { y, crash } = await start({
    ...model(initialize.join('; '), `*([${writes}] and [${values}])`),
    ...Object.fromEntries(written.map((name) => [`m/1/${name}`, ''])),
  });
  expect(await y()).toEqual([0, 7]);
  await crash();
  expect(await y()).toEqual([0, 7]);
});
