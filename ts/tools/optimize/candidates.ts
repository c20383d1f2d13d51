/** The forms that a model can be given, and which of them suit a source and a machine. It reads and writes nothing. */

import { isTreeFormat, TREE_FORMATS } from '../../backends/trees/backend.js';
import { invalid } from '../../base/errors.js';
import { suggest } from '../../base/suggest.js';
import type { RuntimeName } from '../../options/backend-table.js';

/** The kinds of file that can be converted, as file inspection calls them. */
export const SOURCE_KINDS = ['torchscript', 'torch_export', 'onnx', 'saved_model', ...TREE_FORMATS] as const;
export type SourceKind = (typeof SOURCE_KINDS)[number];

/** A conversion of python/optimize. Those of the form `onnx-…` start from the result of `onnx`. */
export type Conversion =
  | `${'torchscript' | 'aoti'}${'' | '-fp16' | '-bf16'}`
  | `onnx${'' | '-fp16' | '-int8' | '-int8-symmetric' | '-int8-blocks' | '-int8-dynamic'}`;

export interface Candidate {
  id: string;
  format: string;
  precision: string;
  backend: RuntimeName;
  platform?: string;
  /** What makes its file. Undefined if the runtime reads the source itself. */
  conversion: Conversion | undefined;
  parameters?: Record<string, string>;
  isCalibrated?: boolean;
  /** Set if a row's answer would depend on the other rows of its batch, so that each must run alone. */
  mixesRows?: boolean;
}

/** What decides which candidates are tried. */
export interface Hardware {
  /** Whether there is a GPU that the model's config lets it use. */
  hasGpu: boolean;
  hasCpuBf16: boolean;
}

/** The candidates, with those that lose nothing first. `wanted` are ids or their beginnings, and overrule the hardware. */
export function listCandidates(source: SourceKind, { hasGpu, hasCpuBf16 }: Hardware, wanted?: string[]): Candidate[] {
  const isTorch = source === 'torchscript' || source === 'torch_export';
  const torchScript = { format: 'TorchScript, frozen', backend: 'pytorch', platform: 'pytorch_libtorch' } as const;
  const aoti = { format: 'AOTInductor', backend: 'pytorch', platform: 'torch_aoti' } as const;
  const ort = { format: 'ONNX Runtime', backend: 'onnxruntime' } as const;
  const openVino = {
    format: 'OpenVINO',
    backend: 'openvino',
    conversion: source === 'saved_model' ? undefined : 'onnx',
  } as const;
  const tensorRt = { format: 'TensorRT', backend: 'tensorrt' } as const;
  const int8 = { precision: 'int8', isCalibrated: true };
  const bf16 = !hasGpu && hasCpuBf16;

  const all: [candidate: Candidate, suitsMachine: boolean][] = [
    [{ ...ort, id: 'onnxruntime-fp32', precision: 'FP32', conversion: 'onnx' }, true],
    [{ ...torchScript, id: 'torchscript-fp32', precision: 'FP32', conversion: 'torchscript' }, true],
    [{ ...aoti, id: 'aoti-fp32', precision: 'FP32', conversion: 'aoti' }, true],
    [{ ...openVino, id: 'openvino-fp32', precision: 'FP32' }, true],
    [{ ...tensorRt, id: 'tensorrt-fp32', precision: 'FP32', conversion: 'onnx' }, hasGpu],
    [{ ...ort, id: 'onnxruntime-fp16', precision: 'FP16', conversion: 'onnx-fp16' }, hasGpu],
    [{ ...torchScript, id: 'torchscript-fp16', precision: 'FP16', conversion: 'torchscript-fp16' }, hasGpu],
    [{ ...aoti, id: 'aoti-fp16', precision: 'FP16', conversion: 'aoti-fp16' }, hasGpu],
    [{ ...tensorRt, id: 'tensorrt-fp16', precision: 'FP16', conversion: 'onnx-fp16' }, hasGpu],
    [{ ...torchScript, id: 'torchscript-bf16', precision: 'BF16', conversion: 'torchscript-bf16' }, bf16],
    [{ ...aoti, id: 'aoti-bf16', precision: 'BF16', conversion: 'aoti-bf16' }, bf16],
    [
      { ...openVino, id: 'openvino-bf16', precision: 'BF16', parameters: { INFERENCE_PRECISION_HINT: 'bf16' } },
      hasCpuBf16,
    ],
    [{ ...ort, id: 'onnxruntime-int8-blocks', precision: 'int8, in blocks', conversion: 'onnx-int8-blocks' }, !hasGpu],
    [
      {
        ...ort,
        id: 'onnxruntime-int8-dynamic',
        precision: 'int8, dynamic',
        conversion: 'onnx-int8-dynamic',
        mixesRows: true,
      },
      !hasGpu,
    ],
    [{ ...ort, ...int8, id: 'onnxruntime-int8-static', conversion: 'onnx-int8' }, !hasGpu],
    [{ ...openVino, ...int8, id: 'openvino-int8', conversion: 'onnx-int8' }, true],
    [{ ...tensorRt, ...int8, id: 'tensorrt-int8', conversion: 'onnx-int8-symmetric' }, hasGpu],
  ];
  // Only ONNX Runtime has the operator for trees, and they have no weights to make smaller.
  const possible = all.filter(([{ id, backend }]) =>
    isTreeFormat(source) ? id === 'onnxruntime-fp32' : isTorch || backend !== 'pytorch',
  );
  if (!wanted) return possible.flatMap(([candidate, suitsMachine]) => (suitsMachine ? candidate : []));

  const select = (name: string) => {
    const matching = possible.filter(([{ id }]) => id === name || id.startsWith(`${name}-`));
    const ids = possible.map(([{ id }]) => id);
    if (matching.length === 0)
      throw invalid(`--candidates names '${name}', which this model cannot become; ${suggest(name, ids)}`);
    const suiting = matching.filter(([, suitsMachine]) => suitsMachine);
    return suiting.length > 0 ? suiting : matching;
  };
  const selected = new Set(wanted.flatMap(select));
  return possible.filter((entry) => selected.has(entry)).map(([candidate]) => candidate);
}
