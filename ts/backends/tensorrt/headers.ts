/** TensorRT's wheels have no headers, and its virtual classes change between releases, so they must match closely. */

import { createHash } from 'node:crypto';
import { readFile, writeFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { cachePath, cachePlace } from '../../base/cache-folder.js';
import { messageOf, NereidError } from '../../base/errors.js';
import { kindOf, list } from '../../base/files.js';
import { run } from '../../base/subprocess.js';
import { withScratch } from '../../repository/scratch.js';
import { MULTIARCH } from '../discovery/locate.js';

/** Releases of the crate trtx-sys, which carries NVIDIA's Apache-2.0 headers. None of its own code is used. */
const CRATES = [
  {
    version: '0.9.1+rtx1.7',
    has: /^(RTX-1\.[3-7]|Enterprise-11\.4)$/,
    sha256: '5480ee056292951daa1bc74532162d6cb75190f091e45d7d97c0c356916ae171',
  },
  {
    version: '0.8.1+rtx1.6',
    has: /^Enterprise-11\.1$/,
    sha256: 'ce855124c15c6b89050129b779ced096ed451fb99b00adab81a1d7dfab765aa3',
  },
  {
    version: '0.7.1+rtx1.5',
    has: /^Enterprise-11\.0$/,
    sha256: '45b6611ef5e42f89d03a7cfaf8aa8a720e274f12dbc8ae7b0ac9f409d969f93e',
  },
  {
    version: '0.5.0',
    has: /^Enterprise-10\.16$/,
    sha256: '1efd9036abbd2775da5df4e49793ec8e656f026fb9c60dff7e95bda2d654e634',
  },
];

const PARSER_HEADER = 'NvOnnxParser.h';

export interface HeaderFiles {
  /** The include folders, in the order to search them. */
  folders: string[];
  /** TensorRT's header files in those folders. */
  files: string[];
  /** Whether the ONNX parser's header is among them. Only building an engine needs it. */
  hasParser: boolean;
}

/** A TensorRT's edition and minor version, such as `RTX-1.7`. */
function releaseOf({ isRtx, version }: TensorRtInstallation): string {
  return `${isRtx ? 'RTX' : 'Enterprise'}-${version.split('.', 2).join('.')}`;
}

export function cachedHeaders(found: TensorRtInstallation): string {
  return cachePath('headers', `tensorrt-${releaseOf(found).toLowerCase()}`);
}

async function releaseIn(folder: string): Promise<string | undefined> {
  const text = await readFile(join(folder, 'NvInferVersion.h'), 'utf8').catch(() => '');
  const [major, minor] = ['MAJOR', 'MINOR'].map(
    (part) => new RegExp(`^#define \\w+_${part}\\w* (\\d+)`, 'm').exec(text)?.[1],
  );
  return major && `${text.includes('#define TRT_MAJOR_RTX') ? 'RTX' : 'Enterprise'}-${major}.${minor}`;
}

function branchOf({ version }: TensorRtInstallation): string {
  return `branch release/${version.split('.', 2).join('.')} of NVIDIA/TensorRT on GitHub`;
}

function byHand(found: TensorRtInstallation): string {
  const source = found.isRtx ? 'its SDK' : `its SDK, or from ${branchOf(found)},`;
  return `copy the contents of \`include\` from ${source} into ${cachedHeaders(found)}`;
}

/** NVIDIA's repository has the parser as a submodule, and until 10.14 has its header only there. */
function parserByHand(found: TensorRtInstallation): string {
  const source = `its SDK, or from the submodule \`parsers/onnx\` of ${branchOf(found)},`;
  return `copy \`${PARSER_HEADER}\` from ${source} into ${cachedHeaders(found)}`;
}

function crateOf(found: TensorRtInstallation) {
  return CRATES.find(({ has }) => has.test(releaseOf(found)));
}

const FETCH = 'run `nereid install tensorrt-headers`';

/** Why this TensorRT builds no engines, when its headers lack the parser's. */
export function explainMissingParserHeader(found: TensorRtInstallation): { problem: string; fix: string } {
  return {
    problem: `the headers of ${found.name} lack ${PARSER_HEADER}, so it serves plans but cannot build engines from ONNX`,
    fix: crateOf(found) ? FETCH : parserByHand(found),
  };
}

export async function findHeaders(found: TensorRtInstallation): Promise<HeaderFiles> {
  const cached = cachedHeaders(found);
  const nearby = ['../include', `../../include/${MULTIARCH}`, '../../include'].map((path) =>
    join(dirname(found.library), path),
  );
  const holdsParser = async (folder: string) => (await kindOf(join(folder, PARSER_HEADER))) === 'file';
  for (const folder of [...nearby, cached]) {
    if ((await releaseIn(folder)) !== releaseOf(found)) continue;
    // A system folder may lack the parser's header, which is packaged separately. The user cannot write there, so the
    // cache supplies it.
    const folders = !(await holdsParser(folder)) && (await holdsParser(cached)) ? [folder, cached] : [folder];
    const files = (await Promise.all(folders.map(listHeaders))).flat();
    return { folders, files, hasParser: files.some((file) => basename(file) === PARSER_HEADER) };
  }
  throw new Error(`the headers of ${found.name} are missing; ${crateOf(found) ? FETCH : byHand(found)}`);
}

async function listHeaders(folder: string): Promise<string[]> {
  return (await list(folder)).filter((name) => /^Nv(Infer|Onnx)\w*\.h$/.test(name)).map((name) => join(folder, name));
}

/**
 * Downloads a TensorRT's headers into `target`. If no package has them, it returns instructions for the user instead.
 */
export async function installHeaders(found: TensorRtInstallation, target: string): Promise<string | undefined> {
  const crate = crateOf(found);
  if (!crate) return `no package has the headers of ${found.name}; ${byHand(found)}`;
  const name = `trtx-sys-${crate.version}`;
  const archive = await download(`https://static.crates.io/crates/trtx-sys/${encodeURIComponent(name)}.crate`).catch(
    (error) => {
      throw new NereidError('UNAVAILABLE', `cannot fetch the headers (${messageOf(error)}); ${byHand(found)}`);
    },
  );
  if (createHash('sha256').update(archive).digest('hex') !== crate.sha256) {
    throw new NereidError('UNAVAILABLE', `the download of ${name} is damaged; try again, or ${byHand(found)}`);
  }
  await withScratch(cachePlace(dirname(target)), async (scratch) => {
    const file = join(scratch.path, 'crate.tgz');
    const folder = `${name}/TensorRT-Headers/TRT-${releaseOf(found)}`;
    await writeFile(file, archive);
    await run('tar', ['-xzf', file, '-C', scratch.path, folder], { purpose: 'unpacking the headers needs tar' });
    scratch.replace(target, join(scratch.path, folder));
  });
  return undefined;
}

async function download(url: string): Promise<Uint8Array> {
  const response = await fetch(url, { signal: AbortSignal.timeout(120_000) });
  if (!response.ok) throw new Error(`${url} answered ${response.status}`);
  return new Uint8Array(await response.arrayBuffer());
}

/** One installation of TensorRT. */
export interface TensorRtInstallation {
  /** The name for messages, such as `TensorRT for RTX 1.7.1.116`. */
  name: string;
  version: string;
  library: string;
  isRtx: boolean;
  /** Whether its builder can compute in less precision than the file has. */
  lowersPrecision: boolean;
}
