/**
 * Each backend's name and files. Options, configs and repositories need these, and are in layers below `backends/`,
 * where the rest of each backend is described.
 */

export interface BackendEntry {
  /** What a config's `backend` calls it. */
  name: string;
  /** The title of its runtime library, if it has one. */
  runtime?: string;
  /** Names that users mistake for `name`, which get a suggestion. */
  aliases?: readonly string[];
  /** The model files that it serves. The first is the default. */
  files?: readonly ModelFileEntry[];
}

export interface ModelFileEntry {
  /** The file's name in a version folder. */
  name: string;
  /** The config's `platform` for this file, if Triton has one. */
  platform?: string;
  /** The format as file inspection calls it. A file of this kind under another backend gets this one suggested. */
  kind?: string;
  /** The main file inside it, if `name` is a folder. */
  inner?: string;
  /** Other extensions that such files often have. */
  extensions?: readonly string[];
  /** Set if the file is served only when `default_model_filename` names it. */
  mustBeNamed?: boolean;
}

const ENTRIES = [
  {
    name: 'onnxruntime',
    runtime: 'ONNX Runtime',
    aliases: ['onnx'],
    files: [{ name: 'model.onnx', platform: 'onnxruntime_onnx', kind: 'onnx', extensions: ['.ort'] }],
  },
  {
    name: 'pytorch',
    runtime: 'PyTorch',
    aliases: ['torch', 'libtorch', 'torchscript'],
    files: [
      { name: 'model.pt', platform: 'pytorch_libtorch', kind: 'torchscript', extensions: ['.pth', '.torchscript'] },
      { name: 'model.pt2', platform: 'torch_aoti', kind: 'aoti_package' },
    ],
  },
  {
    name: 'tensorrt',
    runtime: 'TensorRT',
    aliases: ['trt'],
    files: [{ name: 'model.plan', platform: 'tensorrt_plan', kind: 'tensorrt_plan', extensions: ['.engine', '.trt'] }],
  },
  {
    name: 'openvino',
    runtime: 'OpenVINO',
    files: [
      { name: 'model.xml', kind: 'openvino_ir' },
      { name: 'model.onnx' },
      { name: 'model.tflite', kind: 'tflite', mustBeNamed: true },
    ],
  },
  {
    name: 'tensorflow',
    runtime: 'TensorFlow',
    files: [
      { name: 'model.graphdef', platform: 'tensorflow_graphdef', kind: 'graphdef' },
      { name: 'model.savedmodel', platform: 'tensorflow_savedmodel', kind: 'saved_model', inner: 'saved_model.pb' },
    ],
  },
  { name: 'python', files: [{ name: 'model.py' }] },
  {
    name: 'javascript',
    files: [{ name: 'model.ts' }, { name: 'model.js' }, { name: 'model.mts' }, { name: 'model.mjs' }],
  },
  { name: 'identity' },
  { name: 'repeat' },
  { name: 'tokenizer' },
  { name: 'image' },
  { name: 'pooling' },
  { name: 'classifier' },
  { name: 'entities' },
] as const satisfies readonly BackendEntry[];

export type BackendName = (typeof ENTRIES)[number]['name'];

/** The name of a backend that has a runtime library. */
export type RuntimeName = Extract<(typeof ENTRIES)[number], { runtime: string }>['name'];

/** Every backend, in the order in which messages and help texts list them. */
export const BACKEND_TABLE: readonly (BackendEntry & { name: BackendName })[] = ENTRIES;

/** What messages call a runtime, such as `ONNX Runtime`. */
export function runtimeTitle(name: RuntimeName): string {
  return BACKEND_TABLE.find((entry) => entry.name === name)?.runtime ?? name;
}
