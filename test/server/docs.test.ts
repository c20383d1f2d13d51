/** Checks the links in the docs, and runs their examples. docs/internals/development.md says how to mark an example. */

import { chmodSync, cpSync, existsSync, readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { mockHub, modules, textModel } from '../support/hub.js';
import { LOOPBACK, launch, logOf, NEREID, ROOT, succeed } from '../support/process.js';
import { folder, write } from '../support/repository.js';
import { lookupModel } from '../support/text.js';

/** The text files under a folder of the project, as paths from the root. */
function sources(parent: string): string[] {
  return readdirSync(join(ROOT, parent), { withFileTypes: true }).flatMap((entry) => {
    const path = join(parent, entry.name);
    if (entry.isDirectory()) return /^(\.git|\.?venv|dist|node_modules|target)$/.test(entry.name) ? [] : sources(path);
    return /(\.(md|m?[jt]s|rs|py|sh|cc|h|proto|pbtxt|toml|ya?ml)|Dockerfile)$/.test(path) ? [path] : [];
  });
}

const FILES = sources('');
const PAGES = FILES.filter((file) => file.endsWith('.md'));
const FENCE = /^```(.*)\n([\s\S]*?)^```$/gm;

const read = (file: string) => readFileSync(join(ROOT, file), 'utf8');
const prose = (page: string) => read(page).replace(FENCE, '');

/** The anchors that GitHub gives a page's headings. */
function anchors(page: string): string[] {
  return [...prose(page).matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\p{L}\p{N}_ -]/gu, '')
      .replaceAll(' ', '-'),
  );
}

/** The relative links of a page, as paths from the root with any anchor. */
function links(page: string): string[] {
  return [...prose(page).matchAll(/\]\((?!https?:)([^)#]*)(#[^)]*)?\)/g)].map(
    ([, path, anchor = '']) => (path ? join(dirname(page), path) : page) + anchor,
  );
}

function resolves(target: string): boolean {
  const [path, anchor] = target.split('#');
  return existsSync(join(ROOT, path)) && (anchor === undefined || anchors(path).includes(anchor));
}

function broken(files: string[], targetsOf: (file: string) => string[]): string[] {
  const references = files.flatMap((file) => targetsOf(file).map((target) => ({ file, target })));
  expect(references).not.toEqual([]);
  return references.filter(({ target }) => !resolves(target)).map(({ file, target }) => `${file}: ${target}`);
}

test('every relative link leads to a file and a heading', () => {
  expect(broken(PAGES, links)).toEqual([]);
});

test('every page that a file names by its path exists', () => {
  expect(broken(FILES, (file) => read(file).match(/(?<![\w./-])docs\/[\w/-]+\.md(#[\w-]+)?/g) ?? [])).toEqual([]);
});

test("every path that a page gives for the project's code exists", () => {
  const paths = (page: string) => prose(page).match(/(?<=`)(ts|crates|test|scripts|deploy)\/[\w./-]+(?=`)/g) ?? [];
  // `scale` is the backend that the reader of a guide creates.
  expect(broken(PAGES, (page) => paths(page).filter((path) => !/\bscale\//.test(path)))).toEqual([]);
});

test('the README lists every page', () => {
  expect(links('README.md')).toEqual(expect.arrayContaining(PAGES.filter((page) => page.startsWith('docs/'))));
});

interface Block {
  language: string;
  /** The word after the language, such as `serve` or `skip=gpu`, or empty. */
  mark: string;
  code: string;
  /** Whether only blank lines separate it from the block before. */
  isAdjacent: boolean;
}

function blocks(page: string): Block[] {
  const text = read(page);
  return [...text.matchAll(FENCE)].map(({ 1: info, 2: code, index }) => {
    const [language, mark = ''] = info.split(' ');
    return { language, mark, code, isAdjacent: text.slice(0, index).trimEnd().endsWith('```') };
  });
}

test('every fragment of a config has valid syntax, fields and values', async () => {
  const fragments = PAGES.flatMap((page) =>
    blocks(page)
      .filter(({ language, mark }) => language === 'protobuf' && !mark.startsWith('file='))
      .map(({ code }, index) => [`${page.replace(/\W/g, '_')}_${index}/config.pbtxt`, code]),
  );
  const repository = folder({ ...Object.fromEntries(fragments), 'misspelt/config.pbtxt': 'max_batch: 1' });
  const { stdout } = await launch([...NEREID, 'doctor', '--json', repository]).ended;
  const mistakes = JSON.parse(stdout).diagnostics.filter(({ code }) =>
    /^(syntax|(unknown|duplicate|invalid)-(field|value|parameter))$/.test(code),
  );
  expect(mistakes).toMatchObject([{ file: expect.stringContaining('misspelt') }]);
});

/** A small embedding model, under the name of the one that the docs pull. */
const HUB_MODELS = {
  'Xenova/all-MiniLM-L6-v2': {
    files: textModel(
      lookupModel('last_hidden_state', { good: [3, 0], bad: [0, 4] }),
      { architectures: ['BertModel'] },
      { 'modules.json': modules('Transformer', 'Pooling'), '1_Pooling/config.json': '{"pooling_mode": "mean"}' },
    ),
  },
};

/** What each of the docs' ports is called in the line that reports its start. */
const SERVICES = { 8000: 'HTTPService', 8001: 'GRPCInferenceService', 8002: 'Metrics Service' };

/** A folder that looks like a clone, with `nereid` on the PATH and at most one server running. */
class Terminal {
  private server?: ReturnType<typeof launch>;
  private readonly ports = new Map<string, string>();
  private readonly cwd = folder({
    'package.json': JSON.stringify({ type: 'module', scripts: { start: 'exec nereid' } }),
    'bin/nereid': `#!/bin/sh\nexec ${NEREID.map((word) => `'${word}'`).join(' ')} "$@" $SERVE_FLAGS\n`,
    'node_modules/': '',
    // Makes an HTTP error fail the example.
    '.curlrc': 'fail-with-body\nsilent\nshow-error\nnoproxy = "*"\n',
  });
  private readonly env: Record<string, string>;

  constructor(hub: string) {
    chmodSync(join(this.cwd, 'bin/nereid'), 0o755);
    cpSync(join(ROOT, 'model_repository'), join(this.cwd, 'model_repository'), { recursive: true });
    symlinkSync(ROOT, join(this.cwd, 'node_modules/nereid-server'));
    this.env = {
      PATH: join(this.cwd, 'bin') + delimiter + process.env.PATH,
      CURL_HOME: this.cwd,
      HF_ENDPOINT: hub,
      HF_TOKEN: '',
      no_proxy: '127.0.0.1,localhost',
      npm_config_update_notifier: 'false',
    };
  }

  private withRealPorts(code: string): string {
    return code.replace(/localhost:(800\d)/g, (_, port) => {
      if (!this.ports.has(port)) throw new Error(`no block marked \`serve\` comes before this one:\n${code}`);
      return `localhost:${this.ports.get(port)}`;
    });
  }

  save(path: string, code: string): void {
    write(this.cwd, { [path]: this.withRealPorts(code) });
  }

  async serve(command: string): Promise<void> {
    await this.stop();
    const env = { ...this.env, SERVE_FLAGS: LOOPBACK.join(' ') };
    this.server = launch(['bash', '-c', `exec ${command}`], { cwd: this.cwd, env });
    for (const [port, service] of Object.entries(SERVICES)) {
      const [, actual] = await this.server.printed(new RegExp(`Started ${service} at [\\d.]+:(\\d+)\\D`));
      this.ports.set(port, actual);
    }
  }

  async shell(commands: string, expectedCode: number): Promise<string> {
    const command = ['bash', '-eo', 'pipefail', '-c', this.withRealPorts(commands)];
    const { code, output } = await launch(command, { cwd: this.cwd, env: this.env }).ended;
    expect(code, `${commands}\n${output}`).toBe(expectedCode);
    return output;
  }

  program(language: string, code: string): Promise<string> {
    const file = `example.${language}`;
    const loader = language === 'ts' ? ['--import', join(ROOT, 'node_modules/tsx/dist/loader.mjs')] : [];
    this.save(file, code);
    return succeed([process.execPath, ...loader, file], { cwd: this.cwd, env: this.env });
  }

  async stop(): Promise<void> {
    if (this.server) await logOf(this.server);
  }
}

function expectOutput(output: string, { language, code }: Block): void {
  if (language === 'json') expect(JSON.parse(output)).toMatchObject(JSON.parse(code));
  else expect(output.split('\n')).toEqual(expect.arrayContaining(code.trimEnd().split('\n')));
}

function isRunnable({ language, mark }: Block): boolean {
  return mark.startsWith('file=') || (['sh', 'js', 'ts'].includes(language) && !mark.startsWith('skip='));
}

const PAGES_WITH_EXAMPLES = PAGES.filter(
  (page) => /^(README|docs\/(guides\/)?[^/]+)\.md$/.test(page) && blocks(page).some(isRunnable),
);

test.each(PAGES_WITH_EXAMPLES)('the examples of %s work', async (page) => {
  const terminal = new Terminal((await mockHub(HUB_MODELS)).endpoint);
  const all = blocks(page);
  try {
    for (const [index, block] of all.entries()) {
      if (!isRunnable(block)) continue;
      const { language, mark, code } = block;
      if (mark.startsWith('file=')) {
        terminal.save(mark.slice('file='.length), code);
      } else if (mark === 'serve') {
        await terminal.serve(code);
      } else if (language === 'sh') {
        const output = await terminal.shell(code, mark === 'fails' ? 1 : 0);
        const next = all[index + 1];
        if (next?.isAdjacent && ['json', 'text'].includes(next.language)) expectOutput(output, next);
      } else {
        const promised = [...code.matchAll(/console\.log\(.*; \/\/ (.*\n)/g)].map(([, line]) => line);
        expect(await terminal.program(language, code)).toBe(promised.join(''));
      }
    }
  } finally {
    await terminal.stop();
  }
});
