// What rows leave out: curves, and metrics that are no columns. It is fetched when it is drawn.
import { useEffect, useMemo } from "preact/hooks";
import type { Curve as Points, SweepRow, TrialRow } from "../data/rows";
import { pause, type Source } from "../data/source";
import { useRedraw, useView } from "../ui/hooks";
import { type Curve, curveOf, type Entry } from "./entries";

// Their numbers must fit in a request of 10,000 bytes.
const BATCH = 500;
const GATHER_SECONDS = 0.05;
const REST_SECONDS = 0.5;
const RETRY_SECONDS = 5;
const SLOW_SECONDS = 2;

type Metrics = TrialRow["metrics"];
/** Answers for the first of the trials at least. In a comparison, `part` is their sweep. */
type Ask<Value> = (trials: number[], part?: string) => Promise<Value[]>;

const keyOf = ({ number, part }: TrialRow) => `${number}/${part}`;
// A trial that was retried may end with as many reports as it had, but not with the same time.
const stampOf = ({ reports, state, seconds }: TrialRow) =>
  `${reports}/${state === "running" || seconds}`;

async function askAll<Value>(trials: readonly TrialRow[], ask: Ask<Value>): Promise<Value[]> {
  const values: Value[] = [];
  while (values.length < trials.length) {
    const batch = trials.slice(values.length, values.length + BATCH);
    const part = batch[0]?.part;
    const other = batch.findIndex((trial) => trial.part !== part);
    const numbers = batch.slice(0, other < 0 ? BATCH : other).map(({ number }) => number);
    values.push(...(await ask(numbers, part)));
  }
  return values;
}

/** A value for each trial. Reading one that is missing, or older than the row, fetches it. */
export class Lookup<Value> {
  /** Goes up with each answer. */
  version = 0;
  slow = false;
  failure = "";
  private readonly known = new Map<string, { stamp: string; value: Value }>();
  private readonly wanted = new Map<string, TrialRow>();
  private fetching = false;
  private closed = false;

  constructor(
    private readonly ask: Ask<Value>,
    private readonly changed: () => void,
  ) {}

  get(trial: TrialRow): Value | undefined {
    const known = this.known.get(keyOf(trial));
    if (trial.reports && known?.stamp !== stampOf(trial)) {
      this.wanted.set(keyOf(trial), trial);
      if (!this.fetching) void this.fetch();
    }
    return known?.value;
  }

  close(): void {
    this.closed = true;
  }

  private async fetch(): Promise<void> {
    this.fetching = true;
    await pause(GATHER_SECONDS);
    while (this.wanted.size && !this.closed) {
      const trials = [...Map.groupBy(this.wanted.values(), ({ part }) => part).values()].flat();
      const timer = setTimeout(() => {
        this.slow = true;
        this.changed();
      }, SLOW_SECONDS * 1000);
      try {
        const values = await askAll(trials, this.ask);
        trials.forEach((trial, index) => {
          this.known.set(keyOf(trial), { stamp: stampOf(trial), value: values[index] as Value });
        });
        this.failure = "";
      } catch (error) {
        this.failure = (error as Error).message;
      }
      clearTimeout(timer);
      // The redraw reads, and so asks again for, whatever is still on show.
      this.wanted.clear();
      this.slow = false;
      this.version++;
      this.changed();
      await pause(this.failure ? RETRY_SECONDS : REST_SECONDS);
    }
    this.fetching = false;
  }
}

/** `ask` must follow from `key`. The remark says why values have not come. */
function useLookup<Value>(key: string, ask: (source: Source) => Ask<Value>) {
  const { source } = useView();
  const redraw = useRedraw();
  const lookup = useMemo(() => new Lookup(ask(source), redraw), [source, key]);
  useEffect(() => () => lookup.close(), [lookup]);
  const failure = lookup.failure && `Some values cannot be read. ${lookup.failure}`;
  return { lookup, remark: lookup.slow ? source.slowReason : failure };
}

export interface Curves {
  metric: string;
  /** Undefined until it has come. */
  of(entry: Entry): Curve | undefined;
  remark: string;
}

export function useCurves({ id: sweep, metric: score }: SweepRow, metric: string): Curves {
  const { lookup, remark } = useLookup<Points>(
    `${sweep} ${metric}`,
    (source) => (trials, part) =>
      source.act("trial.curves", { sweep: part ?? sweep, trials, metric }),
  );
  return useMemo(() => {
    const points = (trial: TrialRow) =>
      (metric === score && trial.curve) || (trial.reports ? lookup.get(trial) : []);
    function of({ trials }: Entry) {
      const each = trials.map(points);
      return each.every((curve) => curve !== undefined) ? curveOf(each) : undefined;
    }
    return { metric, of, remark };
  }, [lookup, lookup.version, score, remark]);
}

const askMetrics =
  (sweep: string, names: string[]) => (source: Source) => (trials: number[], part?: string) =>
    source.act("trial.metrics", { sweep: part ?? sweep, trials, names });

// An entry is made anew only when its row is, so a row with more metrics is kept too.
const completed = new WeakMap<Metrics, { from: TrialRow; row: TrialRow }>();

function complete(from: TrialRow, more: Metrics | undefined): TrialRow {
  if (!more) return from;
  const known = completed.get(more);
  if (known?.from === from) return known.row;
  const row = { ...from, metrics: { ...from.metrics, ...more } };
  completed.set(more, { from, row });
  return row;
}

/** The trials with the metrics `names` too, as those come. */
export function useMetrics(sweep: SweepRow, trials: readonly TrialRow[], names: string[] | "all") {
  const asked = names === "all" ? [] : names.filter((name) => !sweep.columns.includes(name));
  const needed = names === "all" || asked.length > 0;
  const key = JSON.stringify([sweep.id, asked]);
  const { lookup, remark } = useLookup(key, askMetrics(sweep.id, asked));
  const rows = useMemo(
    () => (needed ? trials.map((trial) => complete(trial, lookup.get(trial))) : trials),
    [trials, needed, lookup, lookup.version],
  );
  return { rows, remark, fetching: needed && lookup.version === 0 };
}

export async function withEveryMetric(
  source: Source,
  sweep: SweepRow,
  trials: readonly TrialRow[],
) {
  const sorted = [...Map.groupBy(trials, ({ part }) => part).values()].flat();
  const metrics = await askAll(sorted, askMetrics(sweep.id, [])(source));
  return sorted.map((trial, index) => complete(trial, metrics[index]));
}
