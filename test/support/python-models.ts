import { readFileSync } from 'node:fs';
import type { Files } from './repository.js';

/** Removes the indentation that the lines share. */
function dedent(text: string): string {
  const margin = Math.min(...[...text.matchAll(/^ *(?=\S)/gm)].map(([spaces]) => spaces.length));
  return text.replaceAll(new RegExp(`^ {${margin}}`, 'gm'), '').trim();
}

const PRELUDE = `import asyncio, json, os, sys, threading, time
import numpy as np
import triton_python_backend_utils as pb
x = lambda request: pb.get_input_tensor_by_name(request, "x").as_numpy()
y = lambda *values, **more: pb.InferenceResponse([pb.Tensor("y", np.array(values, np.float32).reshape(-1))], **more)
ask = lambda model, *values, **more: pb.InferenceRequest(model_name=model, requested_output_names=["y"], inputs=[pb.Tensor("x", np.array(values, np.float32))], **more)
FINAL = pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL
class TritonPythonModel:
`;

/** The line of a model.py on which its `body` starts. */
export const FIRST_LINE = PRELUDE.split('\n').length;

export const X_TO_Y =
  'input { name: "x" data_type: TYPE_FP32 dims: -1 } output { name: "y" data_type: TYPE_FP32 dims: -1 }\n';

export const DECOUPLED = `${X_TO_Y} model_transaction_policy { decoupled: true }\n`;

/** The files of a Python model. `body` is the body of its class, and may use the names in `PRELUDE`. */
export function pythonModel(name: string, body: string, config = X_TO_Y): Files {
  return {
    [`${name}/1/model.py`]: `${PRELUDE}${dedent(body).replaceAll(/^/gm, '    ')}\n`,
    [`${name}/config.pbtxt`]: `backend: "python"\n${config}`,
  };
}

export function vector(...values: number[]) {
  return { inputs: { x: { data: Float32Array.from(values), shape: [values.length] } } };
}

/** The `y` that a model gives for an `x`. */
export async function run(server, name: string, ...values: number[]): Promise<number[]> {
  return [...(await server.infer(name, vector(...values))).outputs.y.data];
}

/** The first `y` of each response. */
export async function collect(responses): Promise<number[]> {
  const values = [];
  for await (const { outputs } of responses) values.push(outputs.y.data[0]);
  return values;
}

/** Whether a process is running. A zombie counts as ended, since a container may have nothing to reap it. */
export function isRunning(pid: number): boolean {
  try {
    return !/\) [ZX] /.test(readFileSync(`/proc/${pid}/stat`, 'utf8'));
  } catch {
    return false;
  }
}

/** For `expect.poll`, on a machine that may be busy. */
export const PATIENTLY = { timeout: 60_000 };
