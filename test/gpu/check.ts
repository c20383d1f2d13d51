/** What a check is. Each runs in a process of its own, which `child.ts` is. */

import type { Device } from '../../benches/networks.js';

/** What a GPU host need not have: a runtime that is built for CUDA, or a package of Python's. */
export type Need =
  | 'pytorch'
  | 'onnxruntime'
  | 'tensorrt'
  | 'llama'
  | `python:${'torch' | 'transformers' | 'onnx' | 'onnxscript' | 'onnxruntime' | 'ctypes'}`;

export interface Check {
  name: string;
  /** What holds if it passes. */
  claim: string;
  /** It is killed after this long. */
  seconds: number;
  needs?: readonly Need[];
  /** Its answers depend on kernels, and not only on copies. Such a check must also run on the CPU, as a rehearsal. */
  computes?: boolean;
  /** It measures the GPU's memory or speed, so nothing may run beside it. */
  runsAlone?: boolean;
  /** An earlier check that compiles what this one needs. */
  after?: string;
  /** Throws if the claim does not hold. */
  run(device: Device): Promise<Finding>;
}

export interface Finding {
  /** One line of figures. */
  detail: string;
  /** For the JSON report. */
  data?: unknown;
}

export interface Result extends Finding {
  name: string;
  claim: string;
  verdict: 'passed' | 'failed' | 'skipped';
  seconds: number;
  /** The end of what a check that failed has printed. */
  output?: string;
}
