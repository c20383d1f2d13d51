import { createContext } from '../backends/context.js';
import { renderDiagnostic } from '../base/diagnostic.js';
import { invalid } from '../base/errors.js';
import { type Logger, SILENT } from '../base/logger.js';
import { repositoryFlag } from '../base/shell.js';
import { configType } from '../config/datatypes.js';
import { create } from '../config/schema.js';
import { convert, count, describeFlags, flag, form, text } from '../options/arguments.js';
import { resolveOptions } from '../options/options.js';
import { repositoryToWrite } from '../repository/staging.js';
import { withEngine } from '../server/create.js';
import { type AddModelRequest, addModel } from '../tools/init/add-model.js';
import { addVersion } from '../tools/init/add-version.js';
import { parseRepositoryCommand } from './flags.js';
import { describeNewVersion, NEW_VERSION_FLAGS, type NewVersionFlags, readNewVersionShare } from './new-version.js';

type InitFlags = Pick<AddModelRequest, 'name' | 'maxBatchSize' | 'input' | 'output'> & NewVersionFlags;

export const TENSOR = convert(
  form(
    'NAME:TYPE:DIMS',
    /^(.+):(?:TYPE_)?(BOOL|U?INT(?:8|16|32|64)|FP(?:16|32|64)|BF16|BYTES|STRING):((?:-1|\d+)(?:[,x] ?(?:-1|\d+))*)$/i,
  ),
  ([name = '', type = '', dims = '']) => ({
    name,
    data_type: configType(type.toUpperCase()),
    dims: dims.split(/[,x]/i).map(BigInt),
  }),
);

const FLAGS = [
  flag('name', text('NAME'), "What to call it, instead of the file's name.", (state: InitFlags, name) =>
    Object.assign(state, { name }),
  ),
  flag(
    'max-batch-size',
    count('N', 0, 2 ** 31 - 1),
    'Default: 8, if the model can batch',
    (state: InitFlags, maxBatchSize) => Object.assign(state, { maxBatchSize }),
  ),
  flag(
    'input',
    TENSOR,
    'For a file that declares no tensors, as in INPUT__0:FP32:3,224,224; may be repeated.',
    (state: InitFlags, tensor) => state.input.push(create('ModelInput', tensor)),
  ),
  flag('output', TENSOR, 'Likewise. Both leave out the batch axis.', (state: InitFlags, tensor) =>
    state.output.push(create('ModelOutput', tensor)),
  ),
  ...NEW_VERSION_FLAGS,
];

export const INIT_HELP = `Usage: nereid init MODEL_FILE [--model-repository=PATH] [FLAGS]

Copies a model file into a repository, by default the one that is served, as NAME/1/ with a commented config.pbtxt.
It loads the entry first, and writes nothing if that fails.

${describeFlags(FLAGS)}`;

/** Of the trial load's log, prints only that a bridge is being compiled, which takes a minute. */
const SLOW_STEPS: Logger = { ...SILENT, info: (line) => line.startsWith('compiling') && console.error(line) };

export async function init(args: readonly string[]): Promise<number> {
  const state: InitFlags = { name: undefined, maxBatchSize: undefined, input: [], output: [] };
  const files: string[] = [];
  const own = FLAGS.map(({ name, type, apply }) => flag(name, type, undefined, (_, value) => apply(state, value)));
  const { server } = parseRepositoryCommand(args, own, files);
  const settings = resolveOptions({ ...server, logger: SLOW_STEPS });
  const [file, stray] = files;
  const [repository = await repositoryToWrite(), another] = settings.modelRepository;
  if (file === undefined || stray !== undefined || another !== undefined)
    throw invalid('name one model file, as in `nereid init resnet.onnx --model-repository=models`');

  const request = { ...state, file, repository };
  const share = readNewVersionShare(state);
  const added = await withEngine(settings, async (engine) => {
    const context = await createContext(engine, settings);
    return share === undefined ? addModel(request, context) : addVersion(request, share, context);
  });
  for (const diagnostic of added.diagnostics.filter(({ code }) => code !== 'ignored')) {
    const isMachineProblem = diagnostic.severity === 'error';
    console.error(
      renderDiagnostic(
        isMachineProblem
          ? { ...diagnostic, severity: 'warning', message: `not tried here: ${diagnostic.message}` }
          : diagnostic,
      ),
    );
  }
  if ('version' in added) {
    console.info(describeNewVersion(added));
    return 0;
  }
  const { folder, fixedRows } = added;
  if (fixedRows)
    console.info(`its first axis is fixed at ${fixedRows}; to batch it, see nereid.fixed_batch in its config`);
  console.info(`wrote ${folder}, with its config.pbtxt\nserve it:  nereid ${repositoryFlag(repository)}`);
  return 0;
}
