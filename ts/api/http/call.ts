import type { ApiGroup } from '../../options/restrictions.js';
import type { RemoteControlApiName } from '../../service/policy.js';
import type { ProtocolService } from '../../service/service.js';
import type { CallRecord } from './call-record.js';

/** What a route's handler is given: the parsed request, and the service to act on. */
export interface RouteHandlerContext {
  service: ProtocolService;
  /** The model's name from the path, or empty if the route has none. */
  model: string;
  /** The shared memory region's name from the path, or empty if the route has none. */
  region: string;
  version: string | undefined;
  /** The JSON of a POST, which is `{}` if there was none. */
  body: Record<string, unknown>;
  /** Aborts if the client disconnects. */
  signal: AbortSignal;
  traceparent: string | undefined;
  record: CallRecord;
  /** The caller's key, if the server checks keys. */
  apiKey: string | undefined;
  /** Why the caller's key or headers do not open `api`, or undefined if they do. */
  whyDenied(api: ApiGroup): string | undefined;
  /** Whether the caller is a web page that may not control the server. */
  isFromForeignPage(): boolean;
  whyNoRemoteControl(api: RemoteControlApiName): string | undefined;
  /** Throws unless the caller may upload to `api`, or change its settings. */
  requireRemoteControl(api: RemoteControlApiName): void;
}
