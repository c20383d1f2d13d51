/** What each kind of file is, in a user's words, and what to do with one that cannot be served where it lies. */

import type { Inspection, TensorRtPlanHeader } from '../native/addon.js';
import { BACKEND_TABLE, MODEL_FILES, type SupportedModelFormat } from '../options/backend-table.js';
import { PICKLE_DESCRIPTION, PICKLE_FIX } from '../repository/pickles.js';

export type ModelFileFormat = Inspection['kind'];

/** What is wrong with a model file, and how to fix it. */
export interface ModelFileProblem {
  message: string;
  fix: string;
}

interface FormatNameAndFix {
  what: string;
  /** What to do with a file of a kind that no backend serves. */
  fix?: string;
}

const DOWNLOAD_AGAIN = 'copy or download it again, in binary mode, and compare the sizes';

const SERVED_FORMATS = Object.fromEntries(
  MODEL_FILES.flatMap(({ kind, description }) => (kind && description ? [[kind, { what: description }]] : [])),
) as Record<SupportedModelFormat, FormatNameAndFix>;

const SERVED_NAMES = Object.values(SERVED_FORMATS).map(({ what }) => what);

const FORMATS: Record<ModelFileFormat, FormatNameAndFix> = {
  ...SERVED_FORMATS,
  keras: {
    what: 'a Keras or HDF5 file, which only Python can run',
    fix: 'make a SavedModel of it, with `keras.saving.load_model(path).export("model.savedmodel")`',
  },
  torch_export: {
    what: 'a `torch.export` program that has not been compiled',
    fix: 'compile it with `torch._inductor.aoti_compile_and_package(program, package_path="model.pt2")`',
  },
  torch_checkpoint: {
    what: 'a `torch.save` checkpoint, which holds weights but no runnable model',
    fix: 'load it in Python and export it, with `torch.onnx.export` or, up to PyTorch 2.15, `torch.jit.trace(model, example).save("model.pt")`',
  },
  pickle: { what: PICKLE_DESCRIPTION, fix: PICKLE_FIX },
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
    fix: `it serves ${SERVED_NAMES.slice(0, -1).join(', ')} or ${SERVED_NAMES.at(-1)}`,
  },
};

export function describeFile({ kind, plan, embedsTensorRt }: Inspection): string {
  if (embedsTensorRt) return 'a TorchScript archive with engines inside, as Torch-TensorRT saves';
  return plan ? `a plan from ${describeBuilder(plan)}` : FORMATS[kind].what;
}

/** The name that a file of this kind must have in a version folder, if any backend serves it. */
export function servedName(kind: ModelFileFormat): string | undefined {
  return findServing(kind)?.file;
}

/** The runtime that serves a kind of file, the config line that selects it, and what the file must be called. */
function findServing(kind: ModelFileFormat): { by: string; setting: string; file: string } | undefined {
  for (const { name: backend, runtime = backend, files } of BACKEND_TABLE) {
    const file = files?.find((entry) => entry.kind === kind);
    if (!file) continue;
    const choice = file.platform ? `platform: "${file.platform}"` : `backend: "${backend}"`;
    return {
      by: runtime,
      setting: file.mustBeNamed ? `${choice} default_model_filename: "${file.name}"` : choice,
      file: file.inner ? `${file.name}/${file.inner}` : file.name,
    };
  }
  return undefined;
}

export function describeBuilder({ generation, builderVersion, computeCapability }: TensorRtPlanHeader): string {
  const version = builderVersion ?? (generation === 'legacy' ? 'before 7.0' : 'of an unknown version');
  const gpu = computeCapability ? `, for compute capability ${computeCapability}` : '';
  return `TensorRT ${generation === 'rtx' ? 'for RTX ' : ''}${version}${gpu}`;
}

/** Why no backend can serve the file, if none can. `name` is what the message calls the file. */
export function findProblem(inspection: Inspection, name: string): ModelFileProblem | undefined {
  const { what, fix } = FORMATS[inspection.kind];
  if (inspection.damage) return { message: `${name} is damaged: ${inspection.damage}`, fix: DOWNLOAD_AGAIN };
  return fix === undefined ? undefined : { message: `${name} is ${what}`, fix };
}

/** The fix for an error from reading an OpenVINO or TensorFlow graph, by its `reason`. */
export function explainGraphFile(reason: string | undefined): string | undefined {
  if (reason === 'weights-missing') return 'copy them along with the model';
  return reason === 'graph-damaged' ? DOWNLOAD_AGAIN : undefined;
}

/** The problem with an undamaged file that is of another kind than `wanted`. */
export function wrongKind(inspection: Inspection, name: string, wanted: ModelFileFormat): ModelFileProblem {
  const served = findServing(inspection.kind);
  const message = `${name} is ${describeFile(inspection)}, not ${FORMATS[wanted].what}`;
  if (!served) return { message, fix: FORMATS[inspection.kind].fix ?? '' };
  const rename = name === served.file ? '' : `name it ${served.file}, and `;
  return {
    message,
    fix: `the ${served.by} backend serves it: ${rename}write \`${served.setting}\` in place of the config's platform or backend`,
  };
}
