import type { SweepRow } from "../data/rows";
import { Action } from "../ui/Action";
import { duration, metric, NONE, number, roughly, setting } from "../ui/format";
import { buttonColumn, type Column, Grid, Text } from "../ui/Grid";
import { Spark } from "../ui/gauges";
import { useView } from "../ui/hooks";
import { Icon } from "../ui/Icon";
import { State } from "../ui/State";
import { useSorted } from "../ui/sorting";
import { curveOf, type Entry, finite, isBest, own, STATES } from "./entries";
import { extent } from "./scales";
import type { Shown } from "./shown";

type Props = Shown & { grouped: boolean; steerable: boolean };

export function TrialTable({ sweep, entries, selected, onSelect, grouped, steerable }: Props) {
  const { narrow } = useView();
  const curves = entries.slice(0, 50).map(curveOf);
  const lastStep = extent(curves.map(({ xs }) => xs.at(-1) ?? 0))[1];
  const stoppable = steerable && !grouped && sweep.state === "running";
  const columns = [
    ...leadingColumns(sweep, grouped),
    ...(!narrow && curves.some(({ xs }) => xs.length > 1) ? [curveColumn(lastStep)] : []),
    ...(narrow ? [] : namedColumns(sweep, entries[0])),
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
      width: [grouped ? 124 : 72, 1],
      numeric: true,
      key: ({ score }) => finite(score),
      cell: ({ score, margin }) => (
        <>
          <b>{metric(score)}</b>
          {margin !== null && <span class="ir-dim">± {roughly(margin)}</span>}
        </>
      ),
    },
  ];
}

function curveColumn(lastStep: number): Column<Entry> {
  return {
    id: "curve",
    title: "curve",
    width: [84, 1],
    cell(entry) {
      const { xs, ys } = curveOf(entry);
      const [low, high] = extent(ys);
      const height = (y = low) => (high > low ? (y - low) / (high - low) : 0.5);
      const points = xs.map((x, index) => [x / lastStep || 0, height(ys[index])] as const);
      return <Spark points={points} />;
    },
  };
}

function namedColumns(sweep: SweepRow, sample: Entry | undefined): Column<Entry>[] {
  const dimensions = sweep.dimensions.map(({ name, scale }): Column<Entry> => {
    const numeric = scale !== "category" || typeof own(sample?.config ?? {}, name) === "number";
    return {
      id: `config/${name}`,
      title: name,
      width: [widthFor(name, 72), 1],
      numeric,
      key({ config }) {
        const value = own(config, name);
        return typeof value === "boolean" ? Number(value) : value;
      },
      cell: ({ config }) => <Text>{setting(own(config, name))}</Text>,
    };
  });
  const others = sweep.columns.filter((name) => name !== sweep.metric);
  const metrics = others.map(
    (name): Column<Entry> => ({
      id: `metric/${name}`,
      title: name,
      width: [widthFor(name, 72), 1],
      numeric: true,
      key: ({ metrics }) => finite(own(metrics, name)),
      cell: ({ metrics }) => metric(own(metrics, name)),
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
