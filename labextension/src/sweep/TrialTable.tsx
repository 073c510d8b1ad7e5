import type { Plain, SweepRow } from "../data/rows";
import { Key } from "../plots/Plot";
import { Action } from "../ui/Action";
import { duration, metric, NONE, number, roughly, setting } from "../ui/format";
import { buttonColumn, type Column, Grid, Text } from "../ui/Grid";
import { Spark } from "../ui/gauges";
import { useView } from "../ui/hooks";
import { Icon } from "../ui/Icon";
import { State } from "../ui/State";
import { useSorted } from "../ui/sorting";
import { type Palette, palette } from "../ui/theme";
import {
  type Entry,
  finite,
  isBest,
  isMetric,
  objectivesOf,
  own,
  reported,
  STATES,
  seedOf,
} from "./entries";
import type { Curves } from "./lookup";
import { extent } from "./scales";
import { partColor, type Shown } from "./shown";

type Props = Shown & { grouped: boolean; steerable: boolean; metrics: readonly string[] };

export function TrialTable(props: Props) {
  const { sweep, entries, curves, selected, onSelect, grouped, steerable, metrics } = props;
  const { narrow, dark } = useView();
  const steps = narrow ? [] : entries.slice(0, 30).map((entry) => curves.of(entry)?.xs.at(-1) ?? 0);
  const lastStep = extent(steps)[1];
  const stoppable = steerable && !grouped && sweep.state === "running";
  const columns = [
    ...(sweep.parts ? [partColumn(sweep, palette(dark))] : []),
    ...leadingColumns(sweep, grouped, narrow),
    ...objectivesOf(sweep).slice(1).map(metricColumn),
    ...(sweep.seeds > 1 && !grouped ? seedColumns(sweep) : []),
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

function partColumn(sweep: SweepRow, colors: Palette): Column<Entry> {
  const longest = Math.max(...(sweep.parts ?? []).map(({ name }) => widthFor(name, 0)));
  return {
    id: "sweep",
    title: "sweep",
    width: [Math.max(longest + 10, 66), 0],
    key: ({ part }) => part,
    cell: ({ part }) => <Key color={partColor(sweep, part, colors) ?? ""}>{part}</Key>,
  };
}

function metricColumn(name: string): Column<Entry> {
  return {
    id: `metric/${name}`,
    title: name,
    width: [widthFor(name, 72), 1],
    numeric: true,
    key: ({ metrics }) => sortKey(own(metrics, name)),
    cell: ({ metrics }) => <Text>{reported(own(metrics, name))}</Text>,
  };
}

/** Where little is in sight, the score comes before the state. */
function leadingColumns(sweep: SweepRow, grouped: boolean, narrow: boolean): Column<Entry>[] {
  const star = objectivesOf(sweep).length > 1 ? "on the Pareto front" : "best";
  const score = sweep.scores_best ? `${sweep.metric} (best report)` : sweep.metric;
  const [first, ...rest]: [Column<Entry>, ...Column<Entry>[]] = [
    {
      id: "number",
      title: grouped ? "config" : "trial",
      width: [sweep.total > 1000 || grouped ? 66 : 54, 0],
      numeric: true,
      key: ({ number }) => number,
      cell: (entry) => (
        <>
          {isBest(entry, sweep) && (
            <span class="ir-star" role="img" aria-label={star} title={star}>
              <Icon name="star" />
            </span>
          )}
          {entry.number}
        </>
      ),
    },
    {
      id: "state",
      title: "state",
      width: [sweep.inherited ? 132 : 84, 0],
      key: ({ state }) => STATES.indexOf(state),
      cell: ({ state, inherited }) => (
        <>
          <State state={state} />
          {inherited && <span class="ir-dim">inherited</span>}
        </>
      ),
    },
    {
      id: "score",
      title: score,
      width: [widthFor(score, grouped ? 134 : 72), 1],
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
  return [first, ...(narrow ? rest.toReversed() : rest)];
}

function seedColumns(sweep: SweepRow): Column<Entry>[] {
  const column = (id: string, key: (entry: Entry) => number): Column<Entry> => {
    return { id, title: id, width: [60, 0], numeric: true, key, cell: key };
  };
  return [
    column("config", ({ trials }) => trials[0]?.group ?? 0),
    column("seed", ({ trials: [trial] }) => (trial ? seedOf(trial, sweep) : 0)),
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
  return [
    ...dimensions,
    ...others.map(metricColumn),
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
      cell: ({ state, seconds, inherited }) => (
        <span class="ir-dim">{state === "pending" || inherited ? NONE : duration(seconds)}</span>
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
