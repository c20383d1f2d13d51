import { afterEach, describe, expect, test, vi } from 'vitest';
import { checkOptions } from '../../ts/base/rules.js';
import { FLAG_GROUPS, parseServeCommand } from '../../ts/cli/flags.js';
import { LISTEN_OPTIONS } from '../../ts/options/listen.js';
import { resolveOptions, SERVER_OPTIONS } from '../../ts/options/options.js';
import { BOOLEAN_OPTION, integerOption } from '../../ts/options/syntax.js';
import { defaultsOf, nested, type OptionTable, rulesOf } from '../../ts/options/table.js';
import { flagsOf, readVariables } from '../../ts/options/table-flags.js';

describe('one entry of a table', () => {
  interface Options {
    retryCount?: number;
    inner?: { isOn?: boolean };
  }
  const table = {
    retryCount: {
      ...integerOption('N', 1, 9),
      default: 3,
      section: 'Server',
      variable: 'NEREID_RETRY_COUNT',
      help: 'How often to retry.',
    },
    inner: nested('the inner options', { isOn: { ...BOOLEAN_OPTION, section: 'GPUs', flag: 'on', fromTriton: true } }),
  } satisfies OptionTable<Options>;
  const flags = flagsOf<Options>(table);

  test('gives the default', () => {
    expect(defaultsOf(table)).toEqual({ retryCount: 3 });
  });

  test('validates what a library caller passes', () => {
    const check = (options: unknown) => () => checkOptions(options, rulesOf(table), 'the options');
    expect(check({ retryCount: 9, inner: { isOn: true } })).not.toThrow();
    expect(check({ retryCount: 10 })).toThrow("'retryCount' in the options takes an integer from 1 to 9, got 10");
    expect(check({ inner: { isOn: 1 } })).toThrow("'isOn' in the inner options takes true or false");
  });

  test('gives the flag and its help', () => {
    expect(flags).toMatchObject([
      { name: 'retry-count', help: 'How often to retry. Default: NEREID_RETRY_COUNT, or 3', takesPrefix: false },
      { name: 'on', help: undefined, takesPrefix: true },
    ]);
  });

  test('sets a nested option and keeps the others', () => {
    const { syntax } = flags[1];
    const options = syntax.update({ retryCount: 2 }, syntax.type.parse('off'), { name: 'on', ignored: new Set() });
    expect(options).toEqual({ retryCount: 2, inner: { isOn: false } });
  });

  test('reads the environment variable as it would the flag', () => {
    const read = (value: string) => readVariables(flags, { NEREID_RETRY_COUNT: value }, new Set());
    expect(read('7')).toEqual({ retryCount: 7 });
    expect(read('')).toBeUndefined();
    expect(() => read('0')).toThrow("NEREID_RETRY_COUNT takes a whole number from 1 to 9, got '0'");
  });
});

describe("the server's tables", () => {
  afterEach(() => vi.unstubAllEnvs());

  test('give the command every flag of theirs, and no name twice', () => {
    const names = Object.values(FLAG_GROUPS).flatMap((flags) => flags.map(({ name }) => name));
    const fromTables = [...flagsOf(SERVER_OPTIONS), ...flagsOf(LISTEN_OPTIONS)].map(({ name }) => name);
    expect(names).toEqual(expect.arrayContaining(fromTables));
    expect(names).toEqual([...new Set(names)]);
  });

  test("have Triton's defaults, which pass their own rules", () => {
    expect(resolveOptions({ id: undefined })).toMatchObject({
      id: 'triton',
      modelControlMode: 'none',
      repositoryPollSecs: 15,
      modelLoadThreadCount: 4,
      pinnedMemoryPoolByteSize: 268_435_456,
      metrics: { gpu: true, summaryLatencies: false },
    });
    expect(() => resolveOptions(defaultsOf(SERVER_OPTIONS))).not.toThrow();
  });

  test('let a flag override its variable', () => {
    vi.stubEnv('NEREID_HTTP_ADDRESS', '127.0.0.2');
    expect(parseServeCommand(['tritonserver']).listen.httpAddress).toBe('127.0.0.2');
    expect(parseServeCommand(['--http-address=::1']).listen.httpAddress).toBe('::1');
  });

  test("take a prefix only for Triton's flags", () => {
    expect(parseServeCommand(['--pinned=5']).server).toEqual({ pinnedMemoryPoolByteSize: 5 });
    expect(() => parseServeCommand(['--websocket-ping=5'])).toThrow('unknown flag --websocket-ping');
  });
});

test('a trace level that is not in a list is told to be in one', () => {
  expect(() => resolveOptions({ trace: { level: 'TIMESTAMPS' as never } })).toThrow(
    /takes a list of .*got 'TIMESTAMPS'/,
  );
});
