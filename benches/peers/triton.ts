/** The `tritonserver` inside PyTriton's wheel, whose only backend is Python. */

import { copyFile } from 'node:fs/promises';
import { join } from 'node:path';
import { messageOf } from '../../ts/base/errors.js';
import { type Command, listenFlags } from '../command.js';
import { freePorts } from '../ports.js';
import { pythonOf, runPython } from '../python.js';
import { type Run, Unavailable } from '../suite.js';
import { startPeer } from './start.js';

const STUB = 'triton_python_backend_stub';
const DESCRIBE_PYTHON = `import sysconfig as s
print(s.get_python_version(), s.get_config_var("LIBDIR"), s.get_path("platlib"), sep="\\n")`;

/** Serves `repository`, with the Python and the packages of `environment`, which has the wheel. */
export async function startTriton(run: Run, environment: string, repository: string): Promise<Command> {
  const described = await runPython(pythonOf(environment), '-c', DESCRIBE_PYTHON);
  const [version = '', libraries = '', packages = ''] = described.split('\n');
  const home = join(packages, 'pytriton/tritonserver');
  // The wheel has a stub for each version of Python, and Triton looks for one beside the backend.
  await copyFile(join(home, 'python_backend_stubs', version, STUB), join(home, 'backends/python', STUB)).catch(
    (error) => {
      throw new Unavailable(`it cannot run Python ${version}: ${messageOf(error)}`);
    },
  );
  const ports = await freePorts();
  const command = [
    join(home, 'bin/tritonserver'),
    `--backend-directory=${join(home, 'backends')}`,
    `--model-repository=${repository}`,
    '--allow-metrics=false',
    ...listenFlags(ports),
  ];
  // The stub links against libpython, and takes the environment of the first `python3` on the PATH.
  const env = { PATH: `${join(environment, 'bin')}:${process.env.PATH}`, LD_LIBRARY_PATH: libraries };
  return startPeer({ command, env, readyPath: '/v2/health/ready' }, { ...run, environment, ports });
}
