import { useMemo, useState } from "preact/hooks";
import type { Drawing, Layout } from "../plots/figure";
import { Key, Plot } from "../plots/Plot";
import { count, number, short } from "../ui/format";
import { useView } from "../ui/hooks";
import { type Palette, palette } from "../ui/theme";
import { curveOf, finite } from "./entries";
import { wantsLog } from "./scales";
import { describer, type Shown, styled } from "./shown";

const MAX_CURVES = 60;
const MAX_DOTS = 1000;
// More bands than this hide one another.
const MAX_BANDS = 6;

/** The metric at each report. Seeds of one config are their mean, in a band from lowest to highest. */
export function Curves(shown: Shown) {
  const { sweep, entries, selected } = shown;
  const colors = palette(useView().dark);
  const drawing = useMemo(() => {
    const drawing: Drawing = { lines: [], dots: [], bands: [] };
    const reported = entries.filter(({ reports }) => reports > 0);
    const lines = styled({ sweep, entries: reported, selected }, MAX_CURVES, colors);
    for (const { entry, stroke } of lines) {
      const { xs, ys, band } = curveOf(entry);
      const [x, y] = [xs.at(-1), ys.at(-1)];
      if (x === undefined || y === undefined) continue;
      const { key, color, width } = stroke;
      drawing.lines.push({ ...stroke, xs, ys });
      drawing.dots.push({ key, x, y, color, size: entry.state === "running" ? 6 : 2 + 2 * width });
      if (band) drawing.bands.push({ xs, ...band, color });
    }
    return { ...drawing, bands: drawing.bands.slice(-MAX_BANDS) };
  }, [sweep, entries, selected, colors]);
  const { length } = drawing.lines;
  const note =
    entries.length > MAX_CURVES
      ? `by step, ${length} of ${number(entries.length)}`
      : drawing.bands.length
        ? "by step, mean and range of seeds"
        : "by step";
  return <ScorePlot {...{ shown, drawing, colors, note }} what={count(length, "learning curve")} />;
}

/** Each trial's score in the order in which they were drawn, under the best so far. */
export function History(shown: Shown) {
  const { sweep, entries, selected } = shown;
  const colors = palette(useView().dark);
  const drawing = useMemo((): Drawing => {
    const scored = entries.filter(({ score }) => finite(score) !== null);
    const dots = styled({ sweep, entries: scored, selected }, MAX_DOTS, colors).map(
      ({ entry, stroke: { key, color, width } }) => {
        const size = (scored.length > 300 ? 1.5 : 4) + 2.2 * width;
        return { key, color, size, x: entry.number, y: entry.score as number };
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
    return { lines: xs.length ? [line] : [], dots, bands: [] };
  }, [sweep, entries, selected, colors]);
  const what = count(drawing.dots.length, "score");
  return <ScorePlot {...{ shown, drawing, colors, what }} note="by trial, with the best so far" />;
}

interface Props {
  shown: Shown;
  drawing: Drawing;
  colors: Palette;
  what: string;
  note: string;
}

function ScorePlot({ shown, drawing, colors, what, note }: Props) {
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
  const { metric, counts } = shown.sweep;
  return (
    <>
      <span class="ir-caption">
        <span class="ir-text">
          {metric} {note}
        </span>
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
        label={`${what} of ${metric}${marked ? `; ${marked.name} is marked` : ""}`}
        layout={layout}
        drawing={drawing}
        describe={describer(shown)}
        onPick={shown.onSelect}
      >
        {values.length === 0 && <div class="ir-empty">No trial has reported {metric} yet.</div>}
      </Plot>
      <div class="ir-legend">
        <Key color={`linear-gradient(90deg, ${colors.ramp.join()})`}>worse to better</Key>
        {!!counts.running && (
          <Key color={colors.running} dashed>
            running
          </Key>
        )}
        {drawing.dots.some(({ color }) => color === colors.faint) && (
          <Key color={colors.faint}>ended early</Key>
        )}
        {marked && <Key color={colors.marked}>{marked.name}</Key>}
      </div>
    </>
  );
}
