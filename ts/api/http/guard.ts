/** Decides whether a caller may use a route, by its host, its origin, its key and Triton's restrictions. */

import type { IncomingHttpHeaders } from 'node:http';
import { NereidError } from '../../base/errors.js';
import { PERMISSIONS, type Permission } from '../../options/keys.js';
import { type ApiGroup, checkRestrictions } from '../../options/restrictions.js';
import type { AccessPolicy, RemoteControlApiName } from '../../service/policy.js';
import type { ProtocolService } from '../../service/service.js';
import type { HttpRequest } from './messages.js';
import { HttpError } from './reply.js';

/** Counts a request that was denied access, and returns the error to send. */
export function forbidden({ engine }: ProtocolService, problem: string, status = 403): HttpError {
  engine.monitoring.countRefusal('forbidden');
  return new HttpError(status, problem);
}

export class RouteGuard {
  readonly #service: ProtocolService;
  readonly #policy: AccessPolicy;

  constructor(service: ProtocolService, policy: AccessPolicy) {
    this.#service = service;
    this.#policy = policy;
  }

  /** Throws unless the request may call `api`. */
  authorize(request: HttpRequest, api: ApiGroup, permission: Permission | undefined = PERMISSIONS[api]): void {
    const { settings, keys } = this.#service;
    const { headers, method } = request;
    const problem =
      this.#policy.checkHost(headers) ??
      checkRestrictions(settings.httpRestrictedApi, api, headers) ??
      this.#checkCrossSite(request, permission);
    const refusal = problem ? { status: 403, problem } : keys.check(permission, headers);
    if (refusal) throw forbidden(this.#service, refusal.problem, refusal.status);
    if (method === 'POST' && request.readableDidRead) {
      const problem = "the request's body has already been read; mount Nereid's handler before any body parser";
      throw new NereidError('INTERNAL', problem);
    }
  }

  /** Why another call with these headers could not use `api`. It counts no refusal. */
  whyDenied(headers: IncomingHttpHeaders, api: ApiGroup): string | undefined {
    const { settings, keys } = this.#service;
    return (
      checkRestrictions(settings.httpRestrictedApi, api, headers) ?? keys.check(PERMISSIONS[api], headers)?.problem
    );
  }

  /** Whether the request comes from a page that may not control the server. `--allow-origin='*'` lets any page read. */
  isFromForeignPage(headers: IncomingHttpHeaders): boolean {
    return this.#policy.checkControlOrigin(headers) !== undefined;
  }

  readonly whyNoRemoteControl = (api: RemoteControlApiName): string | undefined =>
    this.#policy.checkRemoteControl(api, this.#service.settings.httpRestrictedApi);

  readonly requireRemoteControl = (api: RemoteControlApiName): void => {
    const problem = this.whyNoRemoteControl(api);
    if (problem) throw forbidden(this.#service, problem);
  };

  /** Guards against cross-site requests. A foreign page cannot read the reply, but could still run or load a model. */
  #checkCrossSite({ headers, method }: HttpRequest, permission: Permission | undefined): string | undefined {
    if (permission === undefined) return undefined;
    const changesState = method === 'POST' && permission === 'control';
    return changesState ? this.#policy.checkControlOrigin(headers) : this.#policy.checkOrigin(headers);
  }
}
