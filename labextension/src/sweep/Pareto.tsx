import { useMemo, useState } from "preact/hooks";
import { count, number } from "../ui/format";
import { useView } from "../ui/hooks";
import { palette } from "../ui/theme";
import { Select } from "./choosers";
import { type Entry, objective, objectivesOf, onFront, own, partOf } from "./entries";
import { ScorePlot } from "./ScorePlot";
import { wantsLog } from "./scales";
import { dotSize, partColor, type Shown, styled } from "./shown";

const MAX_DOTS = 1000;

type Point = { x: number; y: number };
type Worse = (a: number, b: number) => number;

/** One objective against another, with the front marked. */
export function Pareto(shown: Shown) {
  const { sweep, entries, selected } = shown;
  const colors = palette(useView().dark);
  const names = objectivesOf(sweep);
  const [[up, across], choose] = useState<[string, string]>([sweep.metric, names[1] ?? ""]);
  const isMax = (name: string) => own(sweep.objectives ?? {}, name) === "max";
  const { drawing, total, front } = useMemo(() => {
    const value = (entry: Entry, name: string) => objective(entry, sweep, name) ?? Number.NaN;
    const point = (entry: Entry) => ({ x: value(entry, across), y: value(entry, up) });
    const scored = entries.filter(
      (entry) => !Number.isNaN(value(entry, across) + value(entry, up)),
    );
    const dots = styled({ sweep, entries: scored, selected }, MAX_DOTS, colors).map(
      ({ entry, stroke }) => {
        const size = dotSize(stroke, scored.length);
        return { key: entry.key, color: stroke.color, size, ...point(entry) };
      },
    );
    const front = scored.filter((entry) => onFront(entry, sweep));
    // A front is a line only in two objectives, and only through its configs' means.
    const joined = front.filter(
      (entry) => names.length === 2 && entry.trials.length === partOf(entry, sweep).seeds,
    );
    const worse = (name: string) => (isMax(name) ? Math.min : Math.max);
    const lines = [...Map.groupBy(joined, ({ part }) => part)].map(([part, members]) => ({
      ...staircase(members.map(point), worse(across), worse(up)),
      color: partColor(sweep, part, colors) ?? colors.ramp.at(-1) ?? "",
      width: 1.25,
      alpha: 0.7,
    }));
    return { drawing: { lines, dots, bands: [] }, total: scored.length, front: front.length };
  }, [sweep, entries, selected, colors, up, across]);
  const { length } = drawing.dots;
  const better = (name: string) => `${isMax(name) ? "higher" : "lower"} ${name}`;
  return (
    <ScorePlot
      {...{ shown, drawing, colors }}
      across={wantsLog(drawing.dots.map(({ x }) => x)) ? "log" : "linear"}
      notes={[
        `better: ${better(up)}, ${better(across)}`,
        length < total && `${number(length)} of ${number(total)} drawn`,
      ]}
      what={`${up} against ${across}: ${count(length, "point")}, ${number(front)} on the front`}
      empty={`No trial has reported both ${up} and ${across} yet.`}
    >
      <Select
        label="Objective on the vertical axis"
        names={names}
        chosen={up}
        onChoose={(name) => choose([name, name === across ? up : across])}
      />
      by
      <Select
        label="Objective on the horizontal axis"
        names={names}
        chosen={across}
        onChoose={(name) => choose([name === up ? across : up, name])}
      />
    </ScorePlot>
  );
}

/** The edge of what a front dominates. A slope would promise points that no trial has reached. */
export function staircase(front: readonly Point[], worseX: Worse, worseY: Worse) {
  const steps = front
    .toSorted((a, b) => a.x - b.x)
    .flatMap((point, index, all) => {
      const before = all[index - 1];
      return before
        ? [{ x: worseX(before.x, point.x), y: worseY(before.y, point.y) }, point]
        : [point];
    });
  return { xs: steps.map(({ x }) => x), ys: steps.map(({ y }) => y) };
}
