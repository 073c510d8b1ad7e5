// The rows that a gateway publishes. ipyray_runtime/protocol/rows.py is their definition.

export interface Owner {
  notebook: string;
  cell_id: string;
  cell_number: number;
}

export interface ClusterRow {
  id: string;
  name: string;
  state: "running" | "not answering";
  local: boolean;
  started: number;
  ray_version: string;
  total: Record<string, number>;
  free: Record<string, number>;
}

export interface Readings {
  cpu_percent: number | null;
  gpu_percent: number | null;
  memory_used: number | null;
  open_files: number | null;
  store_used: number | null;
  spilled: number | null;
}

export interface NodeRow extends Readings {
  id: string;
  name: string;
  address: string;
  state: "alive" | "not answering" | "dead";
  cause: string;
  last_heard: number;
  resources: Record<string, number>;
  memory_total: number | null;
  open_files_limit: number | null;
  store_total: number | null;
}

export interface SampleRow extends Readings {
  node: string;
  time: number;
}

export interface ActorRow {
  id: string;
  name: string;
  class_name: string;
  state: "starting" | "alive" | "restarting" | "dead";
  node: string;
  pid: number;
  started: number;
  ended: number | null;
  restarts: number;
  cause: string;
  incident: string;
  owner: Owner | null;
}

export interface Casualty {
  kind: "node" | "actor" | "job" | "trial" | "value";
  name: string;
  time: number;
  restarted: boolean;
  owner: Owner | null;
}

export interface IncidentRow {
  id: string;
  time: number;
  title: string;
  normal: boolean;
  explanation: string;
  casualties: Casualty[];
}

export interface ObjectRow {
  id: string;
  name: string;
  kind: "kept" | "result" | "input" | "cached" | "ray";
  type_name: string;
  size: number;
  owner: Owner | null;
  releasable: boolean;
}

export interface JobRow {
  id: string;
  name: string;
  background: boolean;
  state: "queued" | "running" | "done" | "failed" | "cancelled";
  detail: string;
  submitted: number;
  ended: number | null;
  parts: number;
  parts_ended: number;
  owner: Owner;
}

export type TrialState =
  "pending" | "running" | "paused" | "done" | "pruned" | "diverged" | "failed" | "stopped";
export type Metric = number | "nan" | "inf" | "-inf";
export type Setting = string | number | boolean | null;

export interface Dimension {
  name: string;
  scale: "linear" | "log" | "category";
}

export interface SweepRow {
  id: string;
  name: string;
  state: "running" | "paused" | "done" | "stopped" | "failed";
  detail: string;
  metric: string;
  mode: "min" | "max";
  dimensions: Dimension[];
  columns: string[];
  total: number;
  counts: Partial<Record<TrialState, number>>;
  best: number | null;
  seeds: number;
  started: number;
  seconds_left: number | null;
  importance: Record<string, number>;
  owner: Owner;
}

export interface TrialRow {
  number: number;
  group: number;
  state: TrialState;
  config: Record<string, Setting>;
  score: Metric | null;
  metrics: Record<string, Metric>;
  curve: [number, Metric][];
  reports: number;
  started: number | null;
  seconds: number;
  error: string;
}

export interface Tables {
  cluster: ClusterRow;
  nodes: NodeRow;
  samples: SampleRow;
  actors: ActorRow;
  incidents: IncidentRow;
  objects: ObjectRow;
  ray_objects: ObjectRow;
  jobs: JobRow;
  sweeps: SweepRow;
  [trials: `trials/${string}`]: TrialRow;
}

/** Part of one answer. Long answers come in pages, so that no parse holds the page up. */
export interface Page {
  cursor: string;
  reset: boolean;
  now: number;
  tables: Record<string, { put: Record<string, unknown>; drop: string[] }>;
}
