/** Guards a port or a mounted handler against DNS rebinding, cross-site requests and unauthorized remote control. */

import type { IncomingHttpHeaders } from 'node:http';
import { cannotBeRebound, hostName } from '../options/hosts.js';
import { isOriginOf, normalOrigin } from '../options/origins.js';
import type { ApiGroup, Restriction } from '../options/restrictions.js';
import { type BindAddress, isLoopback } from './address.js';
import type { ProtocolService } from './service.js';

/** The calls that count as remote control, by their API. Each can run a caller's code, or hide what callers do. */
const REMOTE_CONTROL = {
  'model-repository': "uploading a model's files or config",
  logging: 'changing the log settings',
  trace: 'changing the trace settings',
} satisfies Partial<Record<ApiGroup, string>>;

export type RemoteControlApiName = keyof typeof REMOTE_CONTROL;

/** The access checks of one port or mounted handler. Each returns why a request is refused, or undefined to allow it. */
export class AccessPolicy {
  /** The names that `Host` may have, besides those that cannot be rebound. Undefined if it may have any. */
  readonly allowedHosts: string[] | undefined;
  readonly #ownNames: string[];
  readonly #origins: Set<string | undefined>;
  readonly #isMounted: boolean;
  readonly #allowsRemoteControl: boolean;
  /** The last `Host` that was allowed, cached because most requests repeat it. */
  #lastHost: string | undefined;

  /** `address` is that of the port. A mounted handler has none, and anyone may be able to reach it. */
  constructor({ settings, keys }: ProtocolService, address?: BindAddress) {
    const { allowHosts, allowOrigins, allowRemoteControl } = settings;
    const onLoopback = address !== undefined && isLoopback(address.ip);
    // An allowed host implies a proxy in front, whose callers may be anywhere.
    const isLocal = onLoopback && allowHosts.length === 0;
    const checksHost = (onLoopback || allowHosts.length > 0) && !allowHosts.includes('*');
    this.#ownNames = [...allowHosts, ...(address ? [address.name] : [])].map(hostName);
    this.allowedHosts = checksHost ? this.#ownNames : undefined;
    this.#origins = new Set(allowOrigins.map((origin) => normalOrigin(origin) ?? origin));
    this.#isMounted = address === undefined;
    // When keys are set, only a caller with a control key reaches `checkRemoteControl`.
    this.#allowsRemoteControl = isLocal || allowRemoteControl || keys.rules.has('control');
  }

  /** Refuses a foreign `Host`, against DNS rebinding. A request with none passes, since every browser sends one. */
  checkHost({ host }: IncomingHttpHeaders): string | undefined {
    if (!this.allowedHosts || !host || host === this.#lastHost) return undefined;
    if (!this.#isOwnHost(host)) {
      const fix = "if it is a proxy's, name it in --allow-host (the option allowHosts)";
      return `this server does not answer to the host '${hostName(host).slice(0, 200)}'; ${fix}`;
    }
    this.#lastHost = host;
    return undefined;
  }

  allowsOrigin(origin: string): boolean {
    return this.#origins.has('*') || this.#origins.has(normalOrigin(origin));
  }

  /** Refuses a request from a web page whose origin is neither allowed nor the server's own. */
  checkOrigin(headers: IncomingHttpHeaders): string | undefined {
    const { origin, host } = headers;
    if (origin === undefined || this.allowsOrigin(origin)) return undefined;
    // Behind a proxy that rewrites `Host`, only the browser can tell, in a header that pages cannot set.
    const isSameOrigin = isOriginOf(origin, host) || headers['sec-fetch-site'] === 'same-origin';
    // When mounted, any host may be the app's own, since only the app knows its names.
    if (isSameOrigin && (this.#isMounted || this.#isOwnHost(host))) return undefined;
    return `the origin ${origin.slice(0, 200)} may not call this server${originFix(normalOrigin(origin) ?? "'*'")}`;
  }

  /** A stricter `checkOrigin`, for a call that changes the server: `*` does not count, nor does an app's unlisted host. */
  checkControlOrigin({ origin, host }: IncomingHttpHeaders): string | undefined {
    if (origin === undefined) return undefined;
    const normal = normalOrigin(origin);
    if (normal && (this.#origins.has(normal) || (isOriginOf(origin, host) && this.#isOwnHost(host)))) return undefined;
    return `the origin ${origin.slice(0, 200)} may not control this server${normal ? originFix(normal) : ''}`;
  }

  /** Refuses remote control unless it is allowed. One of the protocol's `restrictions` on `api` counts as a control key. */
  checkRemoteControl(api: RemoteControlApiName, restrictions: readonly Restriction[]): string | undefined {
    if (this.#allowsRemoteControl || restrictions.some(({ apis }) => apis.includes(api))) return undefined;
    const fix = 'start it with --control-key-file or --allow-remote-control=true (apiKeys.control, allowRemoteControl)';
    return `${REMOTE_CONTROL[api]} is off, since other machines may reach this server; ${fix}`;
  }

  #isOwnHost(host = ''): boolean {
    const name = hostName(host);
    return cannotBeRebound(name) || this.#ownNames.includes(name);
  }
}

function originFix(origin: string): string {
  return `; to allow it, pass --allow-origin=${origin.slice(0, 200)} (the option allowOrigins)`;
}
