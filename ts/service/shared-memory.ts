/** The protocol's system and CUDA shared memory extensions. Their regions share one namespace. */

import { NereidError } from '../base/errors.js';
import { checkOptions, fields, integer, STRING } from '../base/rules.js';
import type { SharedMemoryRegion } from '../native/addon.js';
import type { Engine } from '../native/engine.js';

export type RegionKind = 'system' | 'cuda';

const BODIES = {
  system: fields('the region', { key: STRING, offset: integer(0), byte_size: integer(0) }, ['key', 'byte_size']),
  cuda: fields(
    'the region',
    {
      raw_handle: fields("'raw_handle'", { b64: STRING }, ['b64']),
      device_id: integer(0, 2 ** 16),
      byte_size: integer(0),
    },
    ['raw_handle', 'device_id', 'byte_size'],
  ),
};

interface RegisterRegionRequest {
  key?: string;
  offset?: number;
  raw_handle?: { b64: string };
  device_id?: number;
  byte_size: number;
}

export class SharedMemoryApi {
  readonly #engine: Engine;
  readonly #isAllowed: boolean;

  constructor(engine: Engine, isAllowed: boolean) {
    this.#engine = engine;
    this.#isAllowed = isAllowed;
  }

  /** The status of the named region, or with no name, of every region of this kind. */
  status(kind: RegionKind, name?: string): { name: string }[] {
    const regions = this.#find(kind, name);
    if (name && regions.length === 0)
      throw new NereidError('NOT_FOUND', `Unable to find ${kind} shared memory region: '${name.slice(0, 200)}'`);
    return regions.map(({ name, key, offset, gpu, byteSize }) => ({
      name,
      key,
      offset,
      device_id: gpu,
      byte_size: byteSize,
    }));
  }

  async register(kind: RegionKind, name: string, body: unknown): Promise<void> {
    this.#checkAllowed();
    checkOptions({ body }, { body: BODIES[kind] }, 'the request');
    const { key, offset, raw_handle: handle, device_id: gpu, byte_size: byteSize } = body as RegisterRegionRequest;
    const region = { name, key, offset, gpu, byteSize };
    await this.#engine.sharedMemory.registerRegion(region, handle && Buffer.from(handle.b64, 'base64'));
  }

  async unregister(kind: RegionKind, name?: string): Promise<void> {
    this.#checkAllowed();
    await this.#engine.sharedMemory.unregisterRegions(this.#find(kind, name).map((region) => region.name));
  }

  #find(kind: RegionKind, name: string | undefined): SharedMemoryRegion[] {
    const isOfKind = ({ gpu }: SharedMemoryRegion) => (gpu === undefined) === (kind === 'system');
    return this.#engine.sharedMemory.regions().filter((region) => isOfKind(region) && (!name || region.name === name));
  }

  #checkAllowed(): void {
    if (this.#isAllowed) return;
    throw new NereidError('UNSUPPORTED', 'Client shared memory is disabled. To allow it, pass --allow-client-shm=true');
  }
}
