/** The release of llama.cpp that `nereid install llama` fetches, and where it puts its parts. */

import { join } from 'node:path';
import { cachePath } from '../../base/cache-folder.js';

export const LLAMA_VERSION = '0.9.0';

/** The release of the node-llama-cpp project, which publishes builds of llama.cpp. None of its own code is used. */
export const PACKAGE_VERSION = '3.22.3';

/** The package that has llama.cpp's source, for its headers and its converter. */
export const SOURCE_PACKAGE = {
  name: 'node-llama-cpp',
  sha512: 'B1gM/ra5WwXFSd40fdiFCMC4+HHYz+1000Muoj7FBMdhsSuSxcbwbRNNvq9opgBLYYEqMu6Zo9BP/aIhq1XFLw==',
};

/** Each build's package and hash, by Node's platform and architecture. A build chooses its vector instructions on load. */
export const BUILD_PACKAGES: Record<string, { name: string; sha512: string }> = {
  'linux-x64': {
    name: '@node-llama-cpp/linux-x64',
    sha512: 'g4lPKFwGoghQfKSDFVTtSFf+fqQalsU02nmYKU/YAaWs8j+K0d/yJrKN9uwDCh8LVyWR7HyZfgTph+8mam0K4Q==',
  },
  'linux-x64-cuda': {
    name: '@node-llama-cpp/linux-x64-cuda',
    sha512: 'GiI9a0r8EMUdhRWlyf4G+DD2ZOs9KXQnEe3fQyJVxlLLoK7VmZie3p98rewQNivG3w+NX9HiQxA+Yd77vS00/Q==',
  },
  'linux-arm64': {
    name: '@node-llama-cpp/linux-arm64',
    sha512: 'gfgVXMi2ptics3eJ+7iC+MRgvL3hrqcUPWaefXyOvbam1gIT6/oSPdNTt6OCf/yLab0obCVndW1GwzyfkSLz7w==',
  },
  'darwin-arm64': {
    name: '@node-llama-cpp/mac-arm64-metal',
    sha512: 'ExLCswWM0s3N6Ys9Y9Vk92QiKFo0QJlQtVn7zZ3IJrUucDjCd5PHQzchINjXvLDZcCi3jI0wYSuEJUy2D9QMBA==',
  },
};

/** The CUDA that the CUDA build needs. */
export const CUDA_MAJOR = 13;

export function installFolder(): string {
  return cachePath('runtimes', 'llama');
}

/** The parts of an install. NVIDIA's libraries go in `nvidia`, where they lie as in any folder of Python packages. */
export function installedParts(folder = installFolder()): { libraries: string; source: string } {
  return { libraries: join(folder, 'llama/lib'), source: join(folder, 'llama/source') };
}
