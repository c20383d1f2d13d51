/** What each kind of file is, in a user's words, and what to do with one that cannot be served where it lies. */

import type { Inspection, Plan } from '../native/addon.js';

export type FileKind = Inspection['kind'];

export interface Problem {
  message: string;
  fix: string;
}

interface Format {
  what: string;
  /** For what some backend serves. */
  served?: { by: string; platform: string; file: string };
  /** For the rest. */
  fix?: string;
}

const DOWNLOAD_AGAIN = 'copy or download it again, in binary mode, and compare the sizes';

const FORMATS: Record<FileKind, Format> = {
  tensorrt_plan: { what: 'a TensorRT plan', served: { by: 'TensorRT', platform: 'tensorrt_plan', file: 'model.plan' } },
  onnx: { what: 'an ONNX model', served: { by: 'ONNX Runtime', platform: 'onnxruntime_onnx', file: 'model.onnx' } },
  torchscript: {
    what: 'a TorchScript archive',
    served: { by: 'PyTorch', platform: 'pytorch_libtorch', file: 'model.pt' },
  },
  aoti_package: {
    what: 'an AOTInductor package',
    served: { by: 'PyTorch', platform: 'torch_aoti', file: 'model.pt2' },
  },
  torch_export: {
    what: 'a `torch.export` program that has not been compiled',
    fix: 'compile it with `torch._inductor.aoti_compile_and_package(program, package_path="model.pt2")`',
  },
  torch_checkpoint: {
    what: 'a `torch.save` checkpoint, which holds weights but no runnable model',
    fix: 'load it in Python and export it, with `torch.onnx.export` or, up to PyTorch 2.15, `torch.jit.trace(model, example).save("model.pt")`',
  },
  safetensors: {
    what: 'a safetensors file, which holds weights but no runnable model',
    fix: 'load it in its framework and export the model, for example to ONNX',
  },
  git_lfs_pointer: {
    what: 'a Git LFS pointer, and not the file that it stands for',
    fix: 'run `git lfs install && git lfs pull` in the clone',
  },
  html: {
    what: 'a web page, as a failed download leaves',
    fix: 'download it again from a direct link, such as one with /resolve/ or /raw/ in place of /blob/, signing in if needed',
  },
  archive: { what: 'an archive', fix: 'unpack it, and use the model file inside' },
  empty: { what: 'empty', fix: 'export or copy it again, and check that the disk has room' },
  unknown: {
    what: 'in no format that Nereid knows',
    fix: 'it serves TensorRT plans, ONNX, TorchScript and AOTInductor packages',
  },
};

export function describeFile({ kind, plan, embedsTensorRt }: Inspection): string {
  if (embedsTensorRt) return 'a TorchScript archive with engines inside, as Torch-TensorRT saves';
  return plan ? `a plan from ${describeBuilder(plan)}` : FORMATS[kind].what;
}

/** What a file of this kind is called in a version folder, if any backend serves it. */
export function servedName(kind: FileKind): string | undefined {
  return FORMATS[kind].served?.file;
}

export function describeBuilder({ generation, builderVersion, computeCapability }: Plan): string {
  const version = builderVersion ?? (generation === 'legacy' ? 'before 7.0' : 'of an unknown version');
  const gpu = computeCapability ? `, for compute capability ${computeCapability}` : '';
  return `TensorRT ${generation === 'rtx' ? 'for RTX ' : ''}${version}${gpu}`;
}

/** What keeps any backend from serving the file. `name` is how to call it. */
export function findProblem(inspection: Inspection, name: string): Problem | undefined {
  const { what, fix } = FORMATS[inspection.kind];
  if (inspection.damage) return { message: `${name} is damaged: ${inspection.damage}`, fix: DOWNLOAD_AGAIN };
  return fix === undefined ? undefined : { message: `${name} is ${what}`, fix };
}

/** For a sound file of another kind than `wanted`. */
export function wrongKind(inspection: Inspection, name: string, wanted: FileKind): Problem {
  const { served } = FORMATS[inspection.kind];
  const message = `${name} is ${describeFile(inspection)}, not ${FORMATS[wanted].what}`;
  if (!served) return { message, fix: FORMATS[inspection.kind].fix ?? '' };
  const rename = name === served.file ? '' : `name it ${served.file}, and `;
  return {
    message,
    fix: `the ${served.by} backend serves it: ${rename}write \`platform: "${served.platform}"\` in place of the config's platform or backend`,
  };
}
