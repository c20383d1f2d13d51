export const RUNTIME_NAMES = ['onnxruntime', 'pytorch', 'tensorrt', 'openvino', 'tensorflow'] as const;

/** What --runtime-path can name. Python is the user's own, so it is never installed or bundled. */
export const PATH_NAMES = [...RUNTIME_NAMES, 'python'] as const;

export type RuntimeName = (typeof RUNTIME_NAMES)[number];
