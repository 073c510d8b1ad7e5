import type { Plain, SweepRow } from "../data/rows";
import { Action } from "../ui/Action";
import { duration, metric, NONE, number, roughly, setting } from "../ui/format";
import { buttonColumn, type Column, Grid, Text } from "../ui/Grid";
import { Spark } from "../ui/gauges";
import { useView } from "../ui/hooks";
import { Icon } from "../ui/Icon";
import { State } from "../ui/State";
import { useSorted } from "../ui/sorting";
import { type Entry, finite, isBest, isMetric, own, reported, STATES } from "./entries";
import type { Curves } from "./lookup";
import { extent } from "./scales";
import type { Shown } from "./shown";

type Props = Shown & { grouped: boolean; steerable: boolean; metrics: readonly string[] };

export function TrialTable(props: Props) {
  const { sweep, entries, curves, selected, onSelect, grouped, steerable, metrics } = props;
  const { narrow } = useView();
  const steps = narrow ? [] : entries.slice(0, 30).map((entry) => curves.of(entry)?.xs.at(-1) ?? 0);
  const lastStep = extent(steps)[1];
  const stoppable = steerable && !grouped && sweep.state === "running";
  const columns = [
    ...leadingColumns(sweep, grouped),
    ...(lastStep > 1 ? [curveColumn(curves, lastStep)] : []),
    ...namedColumns(sweep, metrics, entries[0]),
    ...(stoppable ? [stopColumn(sweep)] : []),
  ];
  return (
    <Grid
      {...useSorted(entries, columns)}
      label="Trials"
      columns={columns}
      rowKey={({ key }) => key}
      maxRows={narrow ? 8 : 10}
      selected={selected}
      onSelect={onSelect}
    />
  );
}

function sortKey(value: Plain | undefined) {
  return typeof value === "boolean" ? Number(value) : isMetric(value) ? finite(value) : value;
}

function widthFor(name: string, least: number): number {
  return Math.min(Math.max(name.length * 6.5 + 30, least), 150);
}

function leadingColumns(sweep: SweepRow, grouped: boolean): Column<Entry>[] {
  return [
    {
      id: "number",
      title: grouped ? "config" : "trial",
      width: [sweep.total > 1000 || grouped ? 66 : 54, 0],
      numeric: true,
      key: ({ number }) => number,
      cell: (entry) => (
        <>
          {isBest(entry, sweep) && (
            <span class="ir-star" role="img" aria-label="best" title="The best">
              <Icon name="star" />
            </span>
          )}
          {entry.number}
        </>
      ),
    },
    ...(sweep.seeds > 1 && !grouped ? seedColumns(sweep.seeds) : []),
    {
      id: "state",
      title: "state",
      width: [84, 0],
      key: ({ state }) => STATES.indexOf(state),
      cell: ({ state }) => <State state={state} />,
    },
    {
      id: "score",
      title: sweep.metric,
      width: [grouped ? 134 : 72, 1],
      numeric: true,
      key: ({ score }) => finite(score),
      cell: ({ score, margin, partial }) =>
        partial ? (
          <>
            {metric(score)}
            <span class="ir-state ir-warn">{partial}</span>
          </>
        ) : (
          <>
            <b>{metric(score)}</b>
            {margin !== null && <span class="ir-dim">± {roughly(margin)}</span>}
          </>
        ),
    },
  ];
}

function seedColumns(seeds: number): Column<Entry>[] {
  const column = (id: string, key: (entry: Entry) => number): Column<Entry> => {
    return { id, title: id, width: [60, 0], numeric: true, key, cell: key };
  };
  return [
    column("config", ({ trials }) => trials[0]?.group ?? 0),
    column("seed", ({ number }) => number % seeds),
  ];
}

function curveColumn(curves: Curves, lastStep: number): Column<Entry> {
  return {
    id: "curve",
    title: "curve",
    width: [84, 1],
    cell(entry) {
      const { xs = [], ys = [] } = curves.of(entry) ?? {};
      const [low, high] = extent(ys);
      const height = (y = low) => (high > low ? (y - low) / (high - low) : 0.5);
      const points = xs.map((x, index) => [x / lastStep || 0, height(ys[index])] as const);
      return <Spark points={points} />;
    },
  };
}

function namedColumns(
  sweep: SweepRow,
  others: readonly string[],
  sample: Entry | undefined,
): Column<Entry>[] {
  const dimensions = sweep.dimensions.map(({ name, scale }): Column<Entry> => {
    const numeric = scale !== "category" || typeof own(sample?.config ?? {}, name) === "number";
    return {
      id: `config/${name}`,
      title: name,
      width: [widthFor(name, 72), 1],
      numeric,
      key: ({ config }) => sortKey(own(config, name)),
      cell: ({ config }) => <Text>{setting(own(config, name))}</Text>,
    };
  });
  const metrics = others.map(
    (name): Column<Entry> => ({
      id: `metric/${name}`,
      title: name,
      width: [widthFor(name, 72), 1],
      numeric: true,
      key: ({ metrics }) => sortKey(own(metrics, name)),
      cell: ({ metrics }) => <Text>{reported(own(metrics, name))}</Text>,
    }),
  );
  return [
    ...dimensions,
    ...metrics,
    {
      id: "reports",
      title: "reports",
      width: [70, 0.5],
      numeric: true,
      key: ({ reports }) => reports,
      cell: ({ reports }) => <span class="ir-dim">{number(reports)}</span>,
    },
    {
      id: "time",
      title: "time",
      width: [62, 0.5],
      numeric: true,
      key: ({ seconds }) => seconds,
      cell: ({ state, seconds }) => (
        <span class="ir-dim">{state === "pending" ? NONE : duration(seconds)}</span>
      ),
    },
  ];
}

function stopColumn(sweep: SweepRow): Column<Entry> {
  return buttonColumn(52, ({ state, name, number }) => {
    const about = { target: name, values: { sweep: sweep.id, trial: number } };
    return state === "running" && <Action {...about} label="Stop" action="trial.stop" quiet />;
  });
}
