// A line of the table is an entry: one trial, or all the seeds of one config.
import type {
  Plain,
  Curve as Points,
  SweepPart,
  SweepRow,
  TrialRow,
  TrialState,
} from "../data/rows";
import { metric, NONE, setting } from "../ui/format";

type Summed =
  | "number"
  | "state"
  | "score"
  | "config"
  | "metrics"
  | "reports"
  | "seconds"
  | "part"
  | "inherited";

export interface Entry extends Pick<TrialRow, Summed> {
  key: string;
  /** "trial 3" or "config 3". */
  name: string;
  /** Half the width of the 95% interval of a mean score. */
  margin: number | null;
  /** The step at which seeds that have not all got to the end are compared. */
  step: number | null;
  /** "2 of 3 seeds", if a config's score lacks some. */
  partial: string;
  trials: readonly TrialRow[];
}

export interface Curve {
  xs: number[];
  ys: number[];
  /** The lowest and highest seed at each step. */
  band?: { lows: number[]; highs: number[] };
}

export const STATES: TrialState[] = [
  "done",
  "running",
  "paused",
  "pruned",
  "stopped",
  "diverged",
  "failed",
  "pending",
];

// Student's t for a two-sided 95% interval, from one degree of freedom upwards.
const T_95 = [12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228];

export function finite(value: unknown): number | null {
  return typeof value === "number" ? value : null;
}

/** A reported value, which may be text. */
export function reported(value: Plain | undefined): string {
  if (value === undefined || value === null) return NONE;
  return isMetric(value) ? metric(value) : setting(value);
}

export function isMetric(value: unknown): value is number | "nan" | "inf" | "-inf" {
  return typeof value === "number" || value === "nan" || value === "inf" || value === "-inf";
}

/** Names come from the user, so "constructor" must not find Object's own. */
export function own<Value>(record: Record<string, Value>, name: string): Value | undefined {
  return Object.hasOwn(record, name) ? record[name] : undefined;
}

/** Rows are replaced, never changed, so what follows from one can be kept as long as it lives. */
export function memoize<Key extends object, Value>(compute: (key: Key) => Value) {
  const known = new WeakMap<Key, Value>();
  return (key: Key) => known.get(key) ?? (known.set(key, compute(key)).get(key) as Value);
}

/** The sweep that a trial is from: in a comparison, one of its parts. */
export function partOf({ part }: Pick<TrialRow, "part">, sweep: SweepRow): SweepPart {
  return sweep.parts?.find(({ name }) => name === part) ?? sweep;
}

export function seedOf(trial: TrialRow, sweep: SweepRow): number {
  return trial.number % partOf(trial, sweep).seeds;
}

export function objectivesOf(sweep: SweepRow): string[] {
  // An object puts names that are numbers first.
  return [...new Set([sweep.metric, ...Object.keys(sweep.objectives ?? {})])];
}

export function objective(entry: Entry, sweep: SweepRow, name: string): number | null {
  return finite(name === sweep.metric ? entry.score : own(entry.metrics, name));
}

function identity(noun: "trial" | "config", number: number, part?: string) {
  const [key, name] = [`${noun[0]}${number}`, `${noun} ${number}`];
  return part
    ? { key: `${key}/${encodeURIComponent(part)}`, name: `${name} of ${part}` }
    : { key, name };
}

export const trialEntry = memoize((trial: TrialRow): Entry => {
  return {
    ...trial,
    ...identity("trial", trial.number, trial.part),
    margin: null,
    step: null,
    partial: "",
    trials: [trial],
  };
});

type Seeds = [TrialRow, ...TrialRow[]];
const groups = new WeakMap<TrialRow, Entry>();

export function configEntries(trials: readonly TrialRow[], sweep: SweepRow): Entry[] {
  const members = Map.groupBy(trials, ({ group, part }) => (part ? `${group}/${part}` : group));
  return ([...members.values()] as Seeds[]).map((group) => {
    const known = groups.get(group[0]);
    if (
      known?.trials.length === group.length &&
      group.every((trial, index) => known.trials[index] === trial)
    )
      return known;
    const entry = configEntry(group, partOf(group[0], sweep).seeds, sweep.metric);
    groups.set(group[0], entry);
    return entry;
  });
}

function configEntry(trials: Seeds, seeds: number, scored: string): Entry {
  const [{ group, config, part, inherited }] = trials;
  const done = trials.filter(({ state }) => state === "done");
  // Seeds that are part of the way there count only until one has finished.
  const whole = done.length > 0 && !trials.some(({ state }) => state === "pruned");
  const step = whole ? null : (trials.find(({ compared }) => compared)?.compared?.[0] ?? null);
  const scores = (whole ? done : trials)
    .map(({ score, compared }) => (step === null ? score : compared?.[1]))
    .filter((score) => typeof score === "number");
  // Of the other metrics a row has only the last values, so seeds that went further are left out.
  const level = trials.filter(({ score, compared }) => step === null || compared?.[1] === score);
  const counted = whole ? done : level;
  const names = new Set(counted.flatMap(({ metrics }) => Object.keys(metrics)));
  const means = [...names].map((name) => [
    name,
    summary(counted.flatMap(({ metrics }) => own(metrics, name) ?? [])),
  ]);
  const unfinished: TrialState[] = ["running", "paused", "failed", "diverged", "stopped", "pruned"];
  const found = unfinished.find((state) => trials.some((trial) => trial.state === state));
  return {
    ...identity("config", group, part),
    part,
    inherited,
    number: group,
    state: found ?? (done.length >= seeds ? "done" : done.length ? "running" : "pending"),
    score: scores.length ? mean(scores) : null,
    // A config that was inherited from another number of seeds has its mean in each.
    margin: (inherited ? new Set(scores).size : scores.length) > 1 ? margin(scores) : null,
    config,
    step,
    partial: scores.length && scores.length < seeds ? `${scores.length} of ${seeds} seeds` : "",
    metrics: {
      ...Object.fromEntries(means),
      ...(scores.length ? { [scored]: mean(scores) } : {}),
    },
    reports: Math.max(...trials.map(({ reports }) => reports)),
    seconds: trials.reduce((sum, { seconds }) => sum + seconds, 0),
    trials,
  };
}

/** The mean of numbers, or else each different value. */
function summary(values: Plain[]): Plain {
  const numbers = values.filter((value) => typeof value === "number");
  return numbers.length ? mean(numbers) : [...new Set(values.map(setting))].join(", ");
}

function mean(values: number[]): number {
  return values.reduce((sum, value) => sum + value, 0) / values.length;
}

function margin(values: number[]): number {
  const [centre, freedom] = [mean(values), values.length - 1];
  const variance = values.reduce((sum, value) => sum + (value - centre) ** 2, 0) / freedom;
  const t = T_95[freedom - 1] ?? 1.96 + 2.372 / freedom + 3.07 / freedom ** 2;
  return t * Math.sqrt(variance / values.length);
}

/** The front, then best first. What went wrong ranks below the sound, whatever its last score. */
export function rank(entries: readonly Entry[], sweep: SweepRow): Entry[] {
  const sign = sweep.mode === "max" ? -1 : 1;
  const scored = (entry: Entry) => {
    const score = finite(entry.score);
    const tier =
      entry.state === "done" || entry.state === "running" ? 0 : STATES.indexOf(entry.state);
    return {
      entry,
      tier: onFront(entry, sweep) ? -1 : tier,
      score: score === null ? Number.MAX_VALUE : sign * score,
    };
  };
  return entries
    .map(scored)
    .sort((a, b) => a.tier - b.tier || a.score - b.score || a.entry.number - b.entry.number)
    .map(({ entry }) => entry);
}

const setOf = memoize((groups: number[]) => new Set(groups));

export function onFront(entry: Entry, sweep: SweepRow): boolean {
  const { front } = partOf(entry, sweep);
  return !!front?.length && setOf(front).has(entry.trials[0]?.group ?? -1);
}

/** Of its own sweep. With several objectives, all of the front is. */
export function isBest(entry: Entry, sweep: SweepRow): boolean {
  const { best } = partOf(entry, sweep);
  return entry.trials.some(({ number }) => number === best) || onFront(entry, sweep);
}

/** One curve for the seeds of a config. */
export function curveOf(seeds: readonly Points[]): Curve {
  const each = seeds.map(trialCurve).filter(({ xs }) => xs.length);
  return each.length > 1 ? meanCurve(each) : (each[0] ?? { xs: [], ys: [] });
}

const trialCurve = memoize((curve: Points): Curve => {
  const points = curve.filter((point): point is [number, number] => typeof point[1] === "number");
  return { xs: points.map(([x]) => x), ys: points.map(([, y]) => y) };
});

/** Long curves are thinned at different steps, so each is read at the steps of the longest. */
function meanCurve(each: Curve[]): Curve {
  const { xs } = each.reduce((a, b) => ((b.xs.at(-1) ?? 0) > (a.xs.at(-1) ?? 0) ? b : a));
  const columns = xs.map((x) => each.flatMap((curve) => valueAt(curve, x) ?? []));
  const lows = columns.map((values) => Math.min(...values));
  const highs = columns.map((values) => Math.max(...values));
  return { xs, ys: columns.map(mean), band: { lows, highs } };
}

function valueAt({ xs, ys }: Curve, x: number): number | undefined {
  const after = xs.findIndex((step) => step >= x);
  const [x0, x1, y0, y1] = [xs[after - 1], xs[after], ys[after - 1], ys[after]];
  if (x1 === x) return y1;
  if (x0 === undefined || x1 === undefined || y0 === undefined || y1 === undefined)
    return undefined;
  return y0 + ((y1 - y0) * (x - x0)) / (x1 - x0);
}
