/** The replies of the status routes, which the console and `nereid status` show. Times are in milliseconds. */

import type { Diagnostic } from '../base/diagnostic.js';
import type { TensorMetadata, TrafficShares } from './types.js';

/** The requests that ended in some period. A figure is null if no request gave it. */
export interface PeriodStats {
  requests: number;
  failures: number;
  p50_ms: number | null;
  p99_ms: number | null;
  /** The mean wait of a request. For an ensemble this and `compute_ms` add up its steps. */
  queue_ms: number | null;
  compute_ms: number | null;
  /** The mean rows in a batch. */
  batch_size: number | null;
}

/** A model's last minute, and its counts since it loaded. */
export interface Activity extends PeriodStats {
  total_requests: number;
  total_failures: number;
  /** Over the last 10 seconds. */
  requests_per_second: number;
  /** The requests that are waiting now. */
  pending: number;
  /** The requests in each interval of the last minute. */
  trend: number[];
}

export interface ActivityHistory {
  /** When the last interval ended, since the epoch. */
  end_ms: number;
  interval_seconds: number;
  intervals: PeriodStats[];
}

export interface ModelSummary {
  name: string;
  state: 'ready' | 'loading' | 'unloading' | 'failed' | 'unloaded';
  /** Why the model's last load failed. An earlier load may still be serving. */
  problem: string | null;
  platform: string | null;
  versions: string[];
  /** Null if the highest version has all the traffic by default. */
  traffic: TrafficShares | null;
  /** Null unless the model is ready. */
  activity: Activity | null;
}

export interface PoolStatus {
  name: 'pinned' | 'cuda' | 'response_cache' | 'queues' | 'responses' | 'models';
  gpu?: number | undefined;
  capacity_bytes: number;
  used_bytes: number;
  /** For the pools that fall back to other memory, how often they had to. */
  misses?: number;
}

export interface GpuStatus {
  ordinal: number;
  name: string;
  memory_bytes: number;
  /** Null without the driver's management library. */
  used_bytes: number | null;
  utilization: number | null;
}

export interface MachineStatus {
  cores: number;
  /** The host's busy share, from 0 to 1. */
  cpu_utilization: number;
  memory_bytes: number;
  used_bytes: number;
  /** The server's own resident memory. */
  server_bytes: number;
  gpus: GpuStatus[];
  pools: PoolStatus[];
}

/** For each kind of call, why the viewer may not make it, or null if they may. */
export interface ViewerAccess {
  inference: string | null;
  /** Loads, unloads and traffic shares. */
  model_control: string | null;
  /** The switches for the request log and for tracing. */
  settings: string | null;
}

export interface ModelsAndMachine {
  uptime_seconds: number;
  machine: MachineStatus;
  models: ModelSummary[];
}

export interface ServerStatus extends ModelsAndMachine {
  version: string;
  ready: boolean;
  /** Why the server is not ready. */
  problem: string | null;
  control_mode: string;
  access: ViewerAccess;
}

/** The mean times of one step of an ensemble, over the last minute in which it had requests. */
export interface StepTimes {
  calls: number;
  total_ms: number | null;
  queue_ms: number | null;
  compute_ms: number | null;
}

export interface StepStatus extends StepTimes {
  model: string;
  /** The positions of the steps whose outputs it reads. */
  after: number[];
  reads_input: boolean;
  writes_output: boolean;
}

/** Where most of a model's time goes, and what to change. */
export interface Bottleneck {
  /** For an ensemble, the position of the step. */
  step: number | null;
  finding: string;
  advice: string;
}

export interface DiagnosticWithExcerpt extends Diagnostic {
  /** The line of the file, and the carets that go under it. */
  excerpt: { text: string; marks: string } | null;
}

/** What only a model that is ready has. */
export interface ServingStatus {
  task: 'chat' | 'completion' | 'embed' | 'rerank' | null;
  is_decoupled: boolean;
  is_stateful: boolean;
  max_batch_size: number;
  /** The device of each instance, such as `cpu` or `gpu:0`. */
  instances: string[];
  inputs: (TensorMetadata & { optional: boolean })[];
  /** The inputs that take an image file. */
  image_inputs: string[];
  outputs: TensorMetadata[];
  /** The completed config, as the text of a config.pbtxt. */
  config: string;
  /** When the model loaded, since the epoch. */
  loaded_ms: number;
  version_activity: Record<string, Activity>;
  history: ActivityHistory;
  /** An ensemble's steps. Each comes after those that it reads from. */
  steps: StepStatus[];
  bottleneck: Bottleneck | null;
}

export interface ModelDetails extends ModelSummary {
  diagnostics: DiagnosticWithExcerpt[];
  /** The ensembles that call the model. */
  called_by: string[];
  /** Whether any request loads it, as in lazy mode. */
  loads_on_demand: boolean;
  serving: ServingStatus | null;
  access: ViewerAccess;
}

/** A stretch of a request's timeline, counted from the request's arrival. */
export interface TimeRange {
  start_ms: number;
  end_ms: number;
}

/** One model's part in a request. */
export interface RequestSpan extends TimeRange {
  /** For a step, the position of its ensemble's span. */
  parent: number | null;
  model: string;
  version: string | null;
  /** Whether the step was still running when the request ended. */
  is_unfinished: boolean;
  queue: TimeRange | null;
  compute: TimeRange | null;
  batch_size: number | null;
  /** The message is null for a viewer who may not change the log settings, since it may quote a caller's input. */
  error: { code: string; message: string | null } | null;
}

/** A slow or failed request. It holds no tensor data. */
export interface RecentRequest {
  /** The `X-Request-Id` of its call. Empty for a call of the library. */
  id: string;
  /** The `id` in the request's own body. */
  request_id: string;
  protocol: string;
  /** When it arrived, since the epoch. */
  arrived_ms: number;
  /** The request's own span, and then those of its steps. */
  spans: [RequestSpan, ...RequestSpan[]];
}

export interface RecentRequests {
  requests: RecentRequest[];
  access: ViewerAccess;
}
