/**
 * Each backend's name and files. Options, configs and repositories need these, and are in layers below `backends/`,
 * where the rest of each backend is described.
 */

export interface BackendNamesAndFiles {
  /** What a config's `backend` calls it. */
  name: string;
  /** The title of its runtime library, if it has one. */
  runtime?: string;
  /** Names that users mistake for `name`, which get a suggestion. */
  aliases?: readonly string[];
  /** The model files that it serves. The first is the default. */
  files?: readonly ModelFileConvention[];
  /** For a built-in step, the file that is enough to make a model of it. */
  stepFile?: string;
}

export interface ModelFileConvention {
  /** The file's name in a version folder. */
  name: string;
  /** The config's `platform` for this file, if Triton has one. */
  platform?: string;
  /** The format as file inspection calls it. A file of this kind under another backend gets this one suggested. */
  kind?: string;
  /** What messages call a file of that `kind`. */
  description?: string;
  /** The main file inside it, if `name` is a folder. */
  inner?: string;
  /** Other extensions that such files often have. */
  extensions?: readonly string[];
  /** Set if other kinds of file often have its extension, so that only its full name suggests a model. */
  hasCommonExtension?: boolean;
  /**
   * The files of weights that may lie beside it, by what they have in place of its extension. With `followsName` they
   * are found by the model file's name. Otherwise the model file records theirs.
   */
  weights?: { suffixes: readonly string[]; followsName: boolean };
  /** Set if its extension says nothing at all, so that no other file is taken for it. */
  needsFullName?: boolean;
  /** The value of the parameter `model_type` that makes this file the default. */
  modelType?: string;
  /** Set if the file is served only when `default_model_filename` names it. */
  mustBeNamed?: boolean;
}

const ENTRIES = [
  {
    name: 'onnxruntime',
    runtime: 'ONNX Runtime',
    aliases: ['onnx'],
    files: [
      {
        name: 'model.onnx',
        platform: 'onnxruntime_onnx',
        kind: 'onnx',
        description: 'an ONNX model',
        extensions: ['.ort'],
        weights: { suffixes: ['.onnx.data', '.onnx_data', '.data'], followsName: false },
      },
    ],
  },
  {
    name: 'pytorch',
    runtime: 'PyTorch',
    aliases: ['torch', 'libtorch', 'torchscript'],
    files: [
      {
        name: 'model.pt',
        platform: 'pytorch_libtorch',
        kind: 'torchscript',
        description: 'a TorchScript archive',
        extensions: ['.pth', '.torchscript'],
      },
      { name: 'model.pt2', platform: 'torch_aoti', kind: 'aoti_package', description: 'an AOTInductor package' },
    ],
  },
  {
    name: 'tensorrt',
    runtime: 'TensorRT',
    aliases: ['trt'],
    files: [
      {
        name: 'model.plan',
        platform: 'tensorrt_plan',
        kind: 'tensorrt_plan',
        description: 'a TensorRT plan',
        extensions: ['.engine', '.trt'],
      },
    ],
  },
  {
    name: 'openvino',
    runtime: 'OpenVINO',
    files: [
      {
        name: 'model.xml',
        kind: 'openvino_ir',
        description: 'an OpenVINO IR',
        hasCommonExtension: true,
        weights: { suffixes: ['.bin'], followsName: true },
      },
      { name: 'model.onnx' },
      { name: 'model.tflite', kind: 'tflite', description: 'a TensorFlow Lite model', mustBeNamed: true },
    ],
  },
  {
    name: 'tensorflow',
    runtime: 'TensorFlow',
    files: [
      {
        name: 'model.graphdef',
        platform: 'tensorflow_graphdef',
        kind: 'graphdef',
        description: 'a TensorFlow GraphDef',
      },
      {
        name: 'model.savedmodel',
        platform: 'tensorflow_savedmodel',
        kind: 'saved_model',
        description: 'a TensorFlow SavedModel',
        inner: 'saved_model.pb',
      },
    ],
  },
  {
    name: 'llama',
    runtime: 'llama.cpp',
    aliases: ['gguf', 'llamacpp', 'llama_cpp', 'llama.cpp'],
    files: [{ name: 'model.gguf', kind: 'gguf', description: 'a GGUF model' }],
  },
  { name: 'python', files: [{ name: 'model.py' }] },
  {
    name: 'javascript',
    files: [{ name: 'model.ts' }, { name: 'model.js' }, { name: 'model.mts' }, { name: 'model.mjs' }],
  },
  // After the scripts, which may have a model.txt or a model.json of their own beside them.
  {
    name: 'fil',
    runtime: 'Treelite',
    aliases: ['xgboost', 'lightgbm', 'treelite'],
    files: [
      {
        name: 'xgboost.model',
        modelType: 'xgboost',
        kind: 'xgboost_binary',
        description: 'an XGBoost model in the old binary format',
      },
      {
        name: 'xgboost.json',
        modelType: 'xgboost_json',
        kind: 'xgboost_json',
        description: 'an XGBoost model in JSON',
      },
      { name: 'xgboost.ubj', modelType: 'xgboost_ubj', kind: 'xgboost_ubj', description: 'an XGBoost model in UBJSON' },
      {
        name: 'model.txt',
        modelType: 'lightgbm',
        kind: 'lightgbm',
        description: 'a LightGBM model',
        needsFullName: true,
      },
      {
        name: 'checkpoint.tl',
        modelType: 'treelite_checkpoint',
        kind: 'treelite_checkpoint',
        description: 'a Treelite checkpoint',
        extensions: ['.tl'],
      },
      { name: 'model.json', needsFullName: true },
      { name: 'model.ubj' },
      { name: 'model.bst' },
    ],
  },
  { name: 'identity' },
  { name: 'repeat' },
  { name: 'tokenizer', stepFile: 'tokenizer.json' },
  { name: 'image', stepFile: 'preprocessor_config.json' },
  { name: 'pooling' },
  { name: 'classifier' },
  { name: 'entities' },
  { name: 'answers' },
  { name: 'detector' },
] as const satisfies readonly BackendNamesAndFiles[];

export type BackendName = (typeof ENTRIES)[number]['name'];

/** The name of a backend that has a runtime library. */
export type RuntimeName = Extract<(typeof ENTRIES)[number], { runtime: string }>['name'];

/** Every backend, in the order in which messages and help texts list them. */
export const BACKEND_TABLE: readonly (BackendNamesAndFiles & { name: BackendName })[] = ENTRIES;

/** Every backend's model files. */
export const MODEL_FILES: readonly ModelFileConvention[] = BACKEND_TABLE.flatMap(({ files = [] }) => files);

/** The formats that some backend serves, as file inspection calls them. */
export type SupportedModelFormat = Extract<
  Extract<(typeof ENTRIES)[number], { files: unknown }>['files'][number],
  { description: string }
>['kind'];

/** The name of a built-in step that has a file of its own. */
export type NameOfStepWithFile = Extract<(typeof ENTRIES)[number], { stepFile: string }>['name'];

/** What messages call a runtime, such as `ONNX Runtime`. */
export function runtimeTitle(name: RuntimeName): string {
  return BACKEND_TABLE.find((entry) => entry.name === name)?.runtime ?? name;
}
