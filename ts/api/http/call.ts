import type { RemoteControlApi } from '../../service/policy.js';
import type { Service } from '../../service/service.js';

export interface Call {
  service: Service;
  /** From the path. Each is empty if the route has none. */
  model: string;
  region: string;
  version: string | undefined;
  /** The JSON of a POST, which is `{}` if there was none. */
  body: Record<string, unknown>;
  /** Aborts if the caller leaves. */
  signal: AbortSignal;
  traceparent: string | undefined;
  /** Throws unless the caller may upload to `api`, or change its settings. */
  requireRemoteControl(api: RemoteControlApi): void;
}
