import { useMemo } from "preact/hooks";
import type { Drawing } from "../plots/figure";
import { count, number } from "../ui/format";
import { useView } from "../ui/hooks";
import { palette } from "../ui/theme";
import { Select } from "./choosers";
import { type Entry, finite } from "./entries";
import { ScorePlot } from "./ScorePlot";
import { dotSize, partColor, type Shown, styled } from "./shown";

const MAX_CURVES = 60;
const MAX_DOTS = 1000;
// More bands than this hide one another.
const MAX_BANDS = 6;

/** The metric at each report. Seeds of one config are their mean, in a band from lowest to highest. */
export function Curves(shown: Shown) {
  const { sweep, entries, selected, curves } = shown;
  const colors = palette(useView().dark);
  const { drawing, bands, total, awaited } = useMemo(() => {
    const drawing: Drawing = { lines: [], dots: [], bands: [] };
    // A score that was inherited without its curve belongs to no step.
    const reported = entries.filter(({ reports, inherited }) => reports > (inherited ? 1 : 0));
    const lines = styled({ sweep, entries: reported, selected }, MAX_CURVES, colors);
    let awaited = false;
    for (const { entry, stroke } of lines) {
      const curve = curves.of(entry);
      awaited ||= !curve;
      const { xs = [], ys = [], band } = curve ?? {};
      const [x, y] = [xs.at(-1), ys.at(-1)];
      if (x === undefined || y === undefined) continue;
      const { key, color, width } = stroke;
      drawing.lines.push({ ...stroke, xs, ys });
      drawing.dots.push({ key, x, y, color, size: entry.state === "running" ? 6 : 2 + 2 * width });
      if (band) drawing.bands.push({ xs, ...band, color });
    }
    const bands = drawing.bands.length;
    drawing.bands = drawing.bands.slice(-MAX_BANDS);
    return { drawing, bands, total: reported.length, awaited };
  }, [sweep, entries, selected, curves, colors]);
  const { length } = drawing.lines;
  const notes = [
    total > MAX_CURVES && `${length} of ${number(total)} drawn`,
    bands > MAX_BANDS && `mean of seeds, and their range for the top ${MAX_BANDS}`,
    bands > 0 && bands <= MAX_BANDS && "mean and range of seeds",
  ];
  const names = [sweep.metric, ...sweep.metrics];
  return (
    <ScorePlot
      {...{ shown, drawing, colors, notes }}
      what={`${count(length, "learning curve")} of ${curves.metric}`}
      empty={
        awaited ? "Fetching the curves…" : `No trial has reported a number for ${curves.metric}.`
      }
    >
      <Select
        label="Metric of the curves"
        names={names}
        chosen={curves.metric}
        onChoose={shown.onCurves}
      />
      <span class="ir-text">by step</span>
    </ScorePlot>
  );
}

/** Each trial's score in the order in which they were drawn, under the best so far. */
export function History(shown: Shown) {
  const { sweep, entries, selected } = shown;
  const colors = palette(useView().dark);
  const { drawing, total } = useMemo(() => {
    const scored = entries.filter(({ score }) => finite(score) !== null);
    const dots = styled({ sweep, entries: scored, selected }, MAX_DOTS, colors).map(
      ({ entry: { key, number, score }, stroke }) => {
        const size = dotSize(stroke, scored.length);
        return { key, color: stroke.color, size, x: number, y: score as number };
      },
    );
    const done = scored.filter(({ state }) => state === "done").sort((a, b) => a.number - b.number);
    const lines = [...Map.groupBy(done, ({ part }) => part)].map(([part, own]) => ({
      ...bestSoFar(own, sweep.mode === "max" ? Math.max : Math.min),
      color: partColor(sweep, part, colors) ?? colors.ramp.at(-1) ?? "",
      width: part ? 2 : 1.5,
      alpha: 0.8,
    }));
    return { drawing: { lines, dots, bands: [] }, total: scored.length };
  }, [sweep, entries, selected, colors]);
  const { length } = drawing.dots;
  return (
    <ScorePlot
      {...{ shown, drawing, colors }}
      notes={[length < total && `${number(length)} of ${number(total)} drawn`]}
      what={`${count(length, "score")} of ${sweep.metric}`}
      empty={`No trial has reported ${sweep.metric} yet.`}
    >
      <span class="ir-text">
        {sweep.metric} by {entries[0]?.key.startsWith("c") ? "config" : "trial"}, with the best so
        far
      </span>
    </ScorePlot>
  );
}

function bestSoFar(done: readonly Entry[], better: (a: number, b: number) => number) {
  const [xs, ys]: [number[], number[]] = [[], []];
  for (const entry of done) {
    const before = ys.at(-1) ?? (entry.score as number);
    const best = better(before, entry.score as number);
    if (best === before && xs.length && entry !== done.at(-1)) continue;
    xs.push(entry.number, entry.number);
    ys.push(before, best);
  }
  return { xs, ys };
}
