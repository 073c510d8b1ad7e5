import type { ComponentChildren } from "preact";
import { useMemo, useState } from "preact/hooks";
import type { Drawing, Layout } from "../plots/figure";
import { Key, Plot } from "../plots/Plot";
import { short } from "../ui/format";
import type { Palette } from "../ui/theme";
import { objectivesOf } from "./entries";
import { wantsLog } from "./scales";
import { describer, inheritedColor, partColor, type Shown } from "./shown";

interface Props {
  shown: Shown;
  drawing: Drawing;
  colors: Palette;
  what: string;
  empty: string;
  notes: (string | false)[];
  across?: "count" | "linear" | "log";
  /** The caption. */
  children: ComponentChildren;
}

/** A plot with its caption, a switch for its scale, and its legend. */
export function ScorePlot({
  shown,
  drawing,
  colors,
  what,
  empty,
  notes,
  across = "count",
  children,
}: Props) {
  const [chosen, choose] = useState<boolean | null>(null);
  const values = [...drawing.lines.flatMap(({ ys }) => ys), ...drawing.dots.map(({ y }) => y)];
  const positive = values.every((value) => value > 0);
  const log = positive && (chosen ?? wantsLog(values));
  const layout = useMemo<Layout>(
    () => ({
      x: { label: short, whole: across === "count", log: across === "log" },
      y: { label: short, log },
      margins: [6, 8, 20, 42],
    }),
    [log, across],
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
        <Keys {...{ shown, drawing, colors }} />
        {marked && <Key color={colors.marked}>{marked.name}</Key>}
        <span>{notes.filter(Boolean).join("; ")}</span>
      </div>
    </>
  );
}

function Keys({ shown: { sweep }, drawing, colors }: Pick<Props, "shown" | "drawing" | "colors">) {
  const drawn = (color: string) => drawing.dots.some((dot) => dot.color === color);
  const scores: [string, string | undefined][] =
    objectivesOf(sweep).length > 1
      ? [
          ["Pareto front", colors.ramp.at(-1)],
          ["dominated", colors.ramp[1]],
        ]
      : [["worse to better", `linear-gradient(90deg, ${colors.ramp.join()})`]];
  if (drawn(inheritedColor(colors))) scores.push(["inherited", inheritedColor(colors)]);
  const keys = sweep.parts?.map(({ name }) => [name, partColor(sweep, name, colors)]) ?? scores;
  return (
    <>
      {keys.map(([name, color = ""]) => (
        <Key key={name} color={color}>
          {name}
        </Key>
      ))}
      {!!sweep.counts.running && (
        <Key color={sweep.parts ? colors.text : colors.running} dashed>
          running
        </Key>
      )}
      {drawn(colors.faint) && <Key color={colors.faint}>ended early</Key>}
    </>
  );
}
