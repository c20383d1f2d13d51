import { stat } from 'node:fs/promises';
import { createContext, type ServerContext } from '../backends/context.js';
import { describeFile, explainGraphFile, findProblem, type ModelFileProblem } from '../backends/formats.js';
import { findGgufProblem, summarizeGguf } from '../backends/llama/gguf.js';
import { checkOnnx, inspectFile, withinFolder } from '../backends/model-file.js';
import { explainRefusal, isRefusal } from '../backends/tensorrt/refusal.js';
import { describeTensorRt, tensorrt } from '../backends/tensorrt/runtime.js';
import { explainTreeFailure, isTreeFormat } from '../backends/trees/backend.js';
import { treelite } from '../backends/trees/runtime.js';
import { invalid, messageOf, reasonOf, splitHelp } from '../base/errors.js';
import { kindOf } from '../base/files.js';
import { printable } from '../base/printable.js';
import { showSize } from '../base/size.js';
import type { BackendOptions, GgufInspection, ModelTensor, Signature, TensorRtPlanHeader } from '../native/addon.js';
import type { Engine } from '../native/engine.js';
import { describeFlags, flag, parseArguments, SWITCH } from '../options/arguments.js';
import { resolveOptions } from '../options/options.js';
import { withEngine } from '../server/create.js';

const FLAGS = [
  flag('json', SWITCH, 'Print JSON.', (state: { json?: boolean }, json) => Object.assign(state, { json })),
];

export const INSPECT_HELP = `Usage: nereid inspect FILE [--json]

Says what a model file, or a SavedModel's folder, really is, and what is wrong with it. It needs no runtime and no GPU,
except to read the tensors of a TensorRT plan or of a tree model. It exits 1 if the file has a problem.

${describeFlags(FLAGS)}`;

interface InspectionFindings {
  signature?: Signature | null;
  problems?: ModelFileProblem[];
  notes?: string[];
}

export async function inspect(args: readonly string[]): Promise<number> {
  const state: { json?: boolean } = {};
  const [path, stray] = parseArguments(args, FLAGS, state);
  if (path === undefined || stray !== undefined)
    throw invalid('name one file, as in `nereid inspect models/resnet/1/model.plan`');
  const file = await withinFolder(path);
  if ((await kindOf(file)) !== 'file')
    throw invalid(`${path} ${file === path ? 'does not exist' : 'is a folder; name the model file in it'}`);

  const settings = resolveOptions({});
  const report = await withEngine(settings, async (engine) => describe(file, await createContext(engine, settings)));
  console.info(state.json ? JSON.stringify(report, undefined, 2) : render(report));
  return Number(report.problems.length > 0);
}

async function describe(file: string, context: ServerContext) {
  const inspection = await inspectFile(context.engine, file);
  const { kind, plan, gguf } = inspection;
  const problem = findProblem(inspection, 'the file');
  let contents: InspectionFindings = { problems: problem && [problem] };
  const unreadable = (error: unknown): InspectionFindings => {
    const message = messageOf(error);
    return { problems: [{ message, fix: explainGraphFile(reasonOf(error)) ?? 'export or copy it again' }] };
  };
  const { engine } = context;
  if (!problem && kind === 'onnx') contents = await checkOnnx(inspection, file).catch(unreadable);
  if (!problem && (kind === 'openvino_ir' || kind === 'saved_model' || kind === 'graphdef'))
    contents = await engine.inspection.readGraph(file, kind).catch(unreadable);
  if (!problem && plan) contents = await readPlan(file, plan, context);
  if (isTreeFormat(kind)) contents = await readTrees(file, kind, context);
  if (gguf) contents = readGguf(gguf);
  const tensors = (declared: ModelTensor[] | undefined) =>
    declared
      ?.filter(({ optional }) => !optional)
      .map(({ name, datatype = null, dims = null }) => ({ name, datatype, shape: dims })) ?? null;
  return {
    file,
    kind,
    description: describeFile(inspection),
    size: (await stat(file)).size,
    builder_version: plan?.builderVersion ?? null,
    compute_capability: plan?.computeCapability ?? null,
    generation: plan?.generation ?? null,
    serialization_version: plan?.serializationVersion ?? null,
    stated_size: plan?.statedSize ?? null,
    prefix_size: plan?.offset ?? null,
    inputs: tensors(contents.signature?.inputs),
    outputs: tensors(contents.signature?.outputs),
    problems: contents.problems ?? [],
    notes: [
      ...(plan?.offset ? [`it follows an exporter's JSON prefix of ${plan.offset} bytes, which is skipped`] : []),
      ...(contents.notes ?? []),
    ],
  };
}

function readGguf(gguf: GgufInspection): InspectionFindings {
  const problem = findGgufProblem(gguf);
  if (problem) return { problems: [problem] };
  const { architecture, quantization, contextLength, tokenBytes } = summarizeGguf(gguf);
  const [parts = 1] = gguf.numbers['split.count'] ?? [];
  const weights = `${gguf.parameters.toLocaleString('en-US')} weights${quantization ? ` in ${quantization}` : ''}`;
  const notes = [
    `it has the architecture ${architecture}, and ${weights}${parts > 1 ? ` in this first of ${parts} parts` : ''}`,
    `its context length is ${contextLength} tokens, whose cache takes up to ${showSize(contextLength * tokenBytes)}`,
    gguf.texts['tokenizer.chat_template']
      ? 'it has a chat template'
      : 'it has no chat template, so it only completes text',
  ];
  return { notes: notes.map(printable) };
}

/** Reads a TensorRT plan's tensors. Failing to open it is only a note, since it may work on another machine. */
async function readPlan(
  file: string,
  plan: TensorRtPlanHeader,
  { engine, gpus, runtimes }: ServerContext,
): Promise<InspectionFindings> {
  const [gpu] = gpus;
  const loaded = gpu && (await runtimes.load(tensorrt));
  if (!loaded || 'problem' in loaded)
    return { notes: ['only TensorRT on a GPU can read its tensors, and this machine lacks one or the other'] };
  try {
    return await readSignature(engine, 'tensorrt', { file, gpu: gpu.ordinal }, { allowHostCode: false });
  } catch (error) {
    if (!isRefusal(error)) return { notes: [messageOf(error)] };
    const { message, fix } = explainRefusal(messageOf(error), plan, describeTensorRt(loaded), [gpu]);
    return { notes: [`${message}\nhelp: ${fix}`] };
  }
}

/** Reads a tree model's tensors, as it is served with no config. */
async function readTrees(
  file: string,
  format: string,
  { engine, runtimes }: ServerContext,
): Promise<InspectionFindings> {
  const loaded = await runtimes.load(treelite);
  if ('problem' in loaded) return { notes: [`its tensors are not read, since ${loaded.problem}\nhelp: ${loaded.fix}`] };
  const options = {
    format,
    allowsUnknownFields: false,
    answer: { kind: 'scores' },
    declaresScalars: false,
    explains: false,
  } as const;
  return readSignature(engine, 'fil', { file }, options).catch((error) => {
    const { message, help } = splitHelp(error);
    return { problems: [{ message, fix: help ?? explainTreeFailure(message) }] };
  });
}

/** Opens a file in its runtime, only to see its tensors. */
async function readSignature<Name extends keyof BackendOptions>(
  engine: Engine,
  backend: Name,
  instance: { file: string; gpu?: number },
  options: BackendOptions[Name],
): Promise<InspectionFindings> {
  const instances = [{ ...instance, placesItself: false, profiles: [] }];
  const source = { label: instance.file, instances, busyWait: false, graphBytes: 0 };
  const model = await engine.runtimes.open(backend, source, options);
  const signature = model.signature();
  await engine.models.discard(model);
  return { signature };
}

function render({
  file,
  description,
  size,
  inputs,
  outputs,
  problems,
  notes,
}: Awaited<ReturnType<typeof describe>>): string {
  const list = (title: string, tensors: typeof inputs) =>
    (tensors ?? []).map(({ name, datatype, shape }) =>
      `  ${title}  ${name}  ${datatype ?? 'not a tensor'}  ${shape ? `[${shape.join(', ')}]` : ''}`.trimEnd(),
    );
  return [
    `${file} (${size.toLocaleString('en-US')} bytes) is ${description}`,
    ...list('input ', inputs),
    ...list('output', outputs),
    ...notes.map((note) => `note: ${note}`),
    ...problems.map(({ message, fix }) => `error: ${message}\nhelp: ${fix}`),
  ].join('\n');
}
