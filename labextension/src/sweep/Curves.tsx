import type { ComponentChildren } from "preact";
import { useMemo, useState } from "preact/hooks";
import type { Drawing, Layout } from "../plots/figure";
import { Key, Plot } from "../plots/Plot";
import { count, number, short } from "../ui/format";
import { useView } from "../ui/hooks";
import { type Palette, palette } from "../ui/theme";
import { Select } from "./choosers";
import { finite } from "./entries";
import { wantsLog } from "./scales";
import { describer, dotSize, type Shown, styled } from "./shown";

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
    const reported = entries.filter(({ reports }) => reports > 0);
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
    const better = sweep.mode === "max" ? Math.max : Math.min;
    const [xs, ys]: [number[], number[]] = [[], []];
    for (const entry of done) {
      const before = ys.at(-1) ?? (entry.score as number);
      const best = better(before, entry.score as number);
      if (best === before && xs.length && entry !== done.at(-1)) continue;
      xs.push(entry.number, entry.number);
      ys.push(before, best);
    }
    const line = { xs, ys, color: colors.ramp.at(-1) ?? "", width: 1.5, alpha: 0.8 };
    return { drawing: { lines: xs.length ? [line] : [], dots, bands: [] }, total: scored.length };
  }, [sweep, entries, selected, colors]);
  const { length } = drawing.dots;
  return (
    <ScorePlot
      {...{ shown, drawing, colors }}
      notes={[length < total && `${number(length)} of ${number(total)} drawn`]}
      what={`${count(length, "score")} of ${sweep.metric}`}
      empty={`No trial has reported ${sweep.metric} yet.`}
    >
      <span class="ir-text">{sweep.metric} by trial, with the best so far</span>
    </ScorePlot>
  );
}

interface Props {
  shown: Shown;
  drawing: Drawing;
  colors: Palette;
  what: string;
  empty: string;
  notes: (string | false)[];
  /** The caption. */
  children: ComponentChildren;
}

function ScorePlot({ shown, drawing, colors, what, empty, notes, children }: Props) {
  const [chosen, choose] = useState<boolean | null>(null);
  const values = [...drawing.lines.flatMap(({ ys }) => ys), ...drawing.dots.map(({ y }) => y)];
  const positive = values.every((value) => value > 0);
  const log = positive && (chosen ?? wantsLog(values));
  const layout = useMemo<Layout>(
    () => ({ x: { label: short, whole: true }, y: { label: short, log }, margins: [6, 8, 20, 42] }),
    [log],
  );
  const marked = drawing.dots.some(({ key }) => key === shown.selected)
    ? shown.entries.find(({ key }) => key === shown.selected)
    : undefined;
  return (
    <>
      <span class="ir-caption">
        {children}
        <button
          type="button"
          class="ir-toggle"
          aria-pressed={log}
          disabled={!positive}
          title={positive ? "Logarithmic scale" : "A logarithmic scale needs values above zero"}
          onClick={() => choose(!log)}
        >
          log
        </button>
      </span>
      <Plot
        label={`${what}${marked ? `; ${marked.name} is marked` : ""}`}
        layout={layout}
        drawing={drawing}
        describe={describer(shown)}
        onPick={shown.onSelect}
      >
        {values.length === 0 && <div class="ir-empty">{empty}</div>}
      </Plot>
      <div class="ir-legend">
        <Key color={`linear-gradient(90deg, ${colors.ramp.join()})`}>worse to better</Key>
        {!!shown.sweep.counts.running && (
          <Key color={colors.running} dashed>
            running
          </Key>
        )}
        {drawing.dots.some(({ color }) => color === colors.faint) && (
          <Key color={colors.faint}>ended early</Key>
        )}
        {marked && <Key color={colors.marked}>{marked.name}</Key>}
        <span>{notes.filter(Boolean).join("; ")}</span>
      </div>
    </>
  );
}
