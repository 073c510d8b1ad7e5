import { useMemo, useState } from "preact/hooks";
import type { Drawing } from "../plots/figure";
import { Plot } from "../plots/Plot";
import { Button } from "../ui/Button";
import { count, number } from "../ui/format";
import { useView } from "../ui/hooks";
import { Empty } from "../ui/Notice";
import { palette } from "../ui/theme";
import { AxisNames, dimensionAxis, Label, NO_DIMENSIONS, objectiveAxis, SQUARE } from "./axes";
import { finite, own } from "./entries";
import { describer, dotSize, type Shown, styled } from "./shown";

const MAX_DOTS = 500;
const PANELS = 2;
// The share of the plot's width that the score's labels take.
const MARGIN = 0.12;

const height = (place: number) => 0.13 + 0.83 * place;

/** The score against each dimension, a few dimensions at a time. */
export function Slice(shown: Shown) {
  const { sweep, entries, selected } = shown;
  const colors = palette(useView().dark);
  const [turned, turn] = useState(0);
  const pages = Math.ceil(sweep.dimensions.length / PANELS);
  const first = (((turned % pages) + pages) % pages) * PANELS;
  const { score, panels, width, drawing, notes } = useMemo(() => {
    const scored = entries.filter(({ score }) => finite(score) !== null);
    const marks = styled({ sweep, entries: scored, selected }, MAX_DOTS, colors);
    const drawn = marks.map(({ entry }) => entry);
    const score = objectiveAxis(sweep, sweep.metric, drawn);
    const dimensions = sweep.dimensions.slice(first, first + PANELS);
    const width = (1 - MARGIN) / dimensions.length;
    const panels = dimensions.map((dimension, index) => {
      const x = MARGIN + (index + 0.5) * width;
      const across = (place: number) => x + (place - 0.5) * width * 0.74;
      const dots = marks.filter(({ entry }) => own(entry.config, dimension.name) !== undefined);
      return {
        ...dimensionAxis(
          dimension,
          dots.map(({ entry }) => entry),
        ),
        x,
        across,
        dots,
      };
    });
    const rule = { color: colors.rule, width: 1, alpha: 1 };
    const lines = panels.flatMap(({ x }) =>
      score.labels.map(({ place }) => ({
        ...rule,
        xs: [x - width * 0.45, x + width * 0.45],
        ys: [height(place), height(place)],
      })),
    );
    const dots = panels.flatMap(({ across, place, dots }) =>
      dots.map(({ entry, stroke }) => ({
        key: entry.key,
        color: stroke.color,
        size: dotSize(stroke, marks.length),
        x: across(place(entry)),
        y: height(score.place(entry)),
      })),
    );
    const drawing: Drawing = { lines, dots, bands: [] };
    const notes =
      drawn.length < scored.length ? `, ${drawn.length} of ${number(scored.length)}` : "";
    return { score, panels, width, drawing, notes };
  }, [sweep, entries, selected, colors, first]);

  if (!pages) return <Empty>{NO_DIMENSIONS}</Empty>;
  const names = panels.map(({ name }) => name).join(" and ");
  const dots = Math.max(...panels.map(({ dots }) => dots.length));
  return (
    <>
      <span class="ir-caption">
        <span class="ir-text">
          {sweep.metric}
          {score.log && " (log)"}
          {notes}
        </span>
        {pages > 1 && (
          <span class="ir-line ir-pager">
            <Button
              class="ir-button ir-quiet ir-back"
              icon="right"
              aria-label="Earlier dimensions"
              onClick={() => turn(turned - 1)}
            />
            {first / PANELS + 1}/{pages}
            <Button
              class="ir-button ir-quiet"
              icon="right"
              aria-label="Further dimensions"
              onClick={() => turn(turned + 1)}
            />
          </span>
        )}
      </span>
      <Plot
        label={`${sweep.metric} of ${count(dots, "trial")} against ${names}`}
        layout={SQUARE}
        drawing={drawing}
        describe={describer(shown)}
        onPick={shown.onSelect}
      >
        {score.labels.map(({ place, text }) => (
          <Label
            key={place}
            x={MARGIN + 0.02}
            y={height(place)}
            room={MARGIN + 0.02}
            side="before"
            text={text}
          />
        ))}
        {panels.flatMap(({ x, across, labels }) =>
          labels.map(({ place, text }) => (
            <Label
              key={`${x}/${place}`}
              x={across(place)}
              y={0.04}
              room={width / Math.max(labels.length, 3.4)}
              side="on"
              text={text}
            />
          )),
        )}
      </Plot>
      <AxisNames axes={panels} room={width} />
    </>
  );
}
