/** The engine's identity, health and shutdown, and calls to the thread that created it. */

import type { EngineCallDispatcher } from './dispatcher.js';

export type EngineLifecycleCalls = ReturnType<typeof lifecycleCalls>;

export function lifecycleCalls(dispatcher: EngineCallDispatcher) {
  return {
    ...dispatcher.asyncMethods('closeEngine', 'askOwner', 'askOwnerForText', 'answerWithText'),
    ...dispatcher.syncMethods('engineInfo', 'health', 'fatalError', 'setReady', 'announceClosing', 'abortEngine'),
  };
}
