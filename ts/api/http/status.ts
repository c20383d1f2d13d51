/** The routes that the console and `nereid status` read. */

import { MANIFEST } from '../../base/package.js';
import type { ModelDetails, RecentRequests, ServerStatus, ViewerAccess } from '../../protocol/status.js';
import { describeRequest } from '../../service/status/recent-requests.js';
import type { RouteHandlerContext } from './call.js';

export async function serverStatus(call: RouteHandlerContext): Promise<ServerStatus> {
  const { service } = call;
  const { ready, problem = null } = service.health();
  return {
    version: MANIFEST.version,
    ready,
    problem,
    control_mode: service.settings.modelControlMode,
    access: accessOf(call),
    ...(await service.askOwner('overview')),
  };
}

export async function modelStatus(call: RouteHandlerContext): Promise<ModelDetails> {
  return { ...(await call.service.askOwner('modelDetails', call.model)), access: accessOf(call) };
}

export function recentRequests(call: RouteHandlerContext): RecentRequests {
  const access = accessOf(call);
  const showsMessages = access.settings === null && !call.isFromForeignPage();
  const traces = call.service.engine.monitoring.recentRequests();
  return { requests: traces.map((trace) => describeRequest(trace, showsMessages)), access };
}

function accessOf({ service, whyDenied, whyNoRemoteControl }: RouteHandlerContext): ViewerAccess {
  const settings = whyDenied('logging') ?? whyDenied('trace') ?? whyNoRemoteControl('logging');
  return {
    inference: whyDenied('inference') ?? null,
    model_control: service.whyNoModelControl() ?? whyDenied('model-repository') ?? null,
    settings: settings ?? null,
  };
}
