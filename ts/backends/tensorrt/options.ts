/**
 * Reads a config's TensorRT options. The keys are those of Triton's TensorRT accelerator, and work as parameters too.
 */

import { suggest } from '../../base/suggest.js';
import { at, type ModelConfig, type ModelInstanceGroup } from '../../config/schema.js';
import type { BackendConfigureContext } from '../backend.js';

/** Each input's shape in each profile. */
export type ProfileShapesByInput = Map<string, number[][]>;

export interface TensorRtOptions {
  plugins: string[];
  allowHostCode: boolean;
  precision: 'FP32' | 'FP16' | 'BF16' | 'INT8' | undefined;
  workspaceBytes: number | undefined;
  optimizationLevel: number | undefined;
  shapes: Record<'min' | 'opt' | 'max', ProfileShapesByInput | undefined>;
}

/** Keys that are silently accepted, since Nereid's own engine cache and CUDA graphs do what they ask for. */
const SUPERSEDED = /^trt_(engine_cache_|timing_cache_|cuda_graph_enable|force_timing_cache)/;

const WITHOUT_EFFECT = `int8_calibration_table_name int8_use_native_calibration_table trt_max_partition_iterations
  trt_min_subgraph_size trt_dla_enable trt_dla_core trt_dump_subgraphs trt_force_sequential_engine_build
  trt_context_memory_sharing_enable trt_layer_norm_fp32_fallback trt_detailed_build_log trt_build_heuristics_enable
  trt_sparsity_enable trt_auxiliary_streams trt_tactic_sources trt_dump_ep_context_model trt_ep_context_file_path
  trt_ep_context_embed_mode`.split(/\s+/);

export function isOffGpu({ kind }: ModelInstanceGroup): boolean {
  return kind === 'KIND_CPU' || kind === 'KIND_MODEL';
}

/** Whether this is an onnxruntime model that TensorRT is to run instead. */
export function canAccelerate(config: ModelConfig): boolean {
  return config.backend === 'onnxruntime' && Boolean(findAccelerator(config)) && !config.instance_group.some(isOffGpu);
}

function findAccelerator({ optimization }: ModelConfig) {
  return optimization?.execution_accelerators?.gpu_execution_accelerator.find(({ name }) => name === 'tensorrt');
}

export function readTensorRtOptions({
  config,
  parameters,
  opLibraries,
  report,
}: BackendConfigureContext): TensorRtOptions {
  const accelerator = findAccelerator(config);
  const known: string[] = [];
  const read = <T>(key: string, wanted: string, parse: (text: string) => T | undefined): T | undefined => {
    known.push(key);
    const text = accelerator?.parameters.get(key);
    if (!accelerator || text === undefined) return parameters.read(key, wanted, parse);
    const place = at(accelerator, 'parameters', key);
    return (
      parse(text.trim()) ??
      report.error('invalid-parameter', place, `parameter '${key}' takes ${wanted}, got "${text}"`)
    );
  };
  const matching = (pattern: RegExp) => (text: string) => (pattern.test(text) ? Number(text) : undefined);
  const paths = (key: string) =>
    read(key, 'paths', (text) =>
      text
        .split(';')
        .map((path) => path.trim())
        .filter(Boolean),
    ) ?? [];
  const shapes = (which: string) =>
    read(`trt_profile_${which}_shapes`, 'shapes such as "image:1x3x224x224,mask:1x224"', parseShapes);

  const options: TensorRtOptions = {
    plugins: [...paths('plugins'), ...paths('trt_extra_plugin_lib_paths'), ...opLibraries],
    allowHostCode: parameters.boolean('version-compatible') ?? false,
    precision: read('precision_mode', 'FP32, FP16, BF16 or INT8', (text) =>
      (['FP32', 'FP16', 'BF16', 'INT8'] as const).find((precision) => precision === text.toUpperCase()),
    ),
    // As in ONNX Runtime, 0 is no limit.
    workspaceBytes: read('max_workspace_size_bytes', 'a number of bytes', matching(/^\d{1,15}$/)) || undefined,
    optimizationLevel: read('trt_builder_optimization_level', 'a level from 0 to 5', matching(/^[0-5]$/)),
    shapes: { min: shapes('min'), opt: shapes('opt'), max: shapes('max') },
  };
  for (const key of accelerator?.parameters.keys() ?? []) {
    const place = accelerator && at(accelerator, 'parameters', key);
    if (WITHOUT_EFFECT.includes(key))
      report.notice('ignored', place, `parameter '${key}' of model '${config.name}' has no effect in this release`);
    else if (!known.includes(key) && !SUPERSEDED.test(key)) {
      report.error(
        'unknown-parameter',
        place,
        `unknown parameter '${key}' for the TensorRT accelerator`,
        suggest(key, known),
      );
    }
  }
  return options;
}

/**
 * A name that is repeated begins another profile. Names may hold colons, as TensorFlow's do, and a shape tensor's values
 * may be negative, as Reshape's -1 is.
 */
function parseShapes(text: string): ProfileShapesByInput | undefined {
  const shapes: ProfileShapesByInput = new Map();
  for (const entry of text.split(',').filter((part) => part.trim())) {
    const [, name, sizes] = /^\s*(.+?)\s*:\s*(-?\d{1,9}(?:\s*[x×]\s*-?\d{1,9}){0,7})\s*$/i.exec(entry) ?? [];
    if (!name || !sizes) return undefined;
    shapes.set(name, [...(shapes.get(name) ?? []), sizes.split(/[x×]/i).map(Number)]);
  }
  return shapes;
}
