import { useMemo } from "preact/hooks";
import type { Drawing } from "../plots/figure";
import { Plot } from "../plots/Plot";
import { count, number } from "../ui/format";
import { useView } from "../ui/hooks";
import { Empty } from "../ui/Notice";
import { palette } from "../ui/theme";
import {
  AxisNames,
  byImportance,
  dimensionAxis,
  Label,
  NO_DIMENSIONS,
  objectiveAxis,
  SQUARE,
} from "./axes";
import { objective, objectivesOf } from "./entries";
import { describer, type Shown, styled } from "./shown";

const MAX_LINES = 200;
const MAX_OBJECTIVES = 3;
// Points along each stretch between two axes, which is eased so that lines are easier to follow.
const EASING = [0.1, 0.22, 0.36, 0.5, 0.64, 0.78, 0.9, 1];

const height = (place: number) => 0.045 + 0.91 * place;

/** One line for each trial, through its settings to its score. */
export function Parallel(shown: Shown) {
  const { sweep, entries, selected } = shown;
  const { dark, narrow } = useView();
  const colors = palette(dark);
  const { axes, step, drawing, total, weighed } = useMemo(() => {
    const goals = objectivesOf(sweep).slice(0, MAX_OBJECTIVES);
    const scored = entries.filter((one) =>
      goals.every((name) => objective(one, sweep, name) !== null),
    );
    const lines = styled({ sweep, entries: scored, selected }, MAX_LINES, colors);
    const drawn = lines.map(({ entry }) => entry);
    const weightiest = byImportance(sweep).slice(0, narrow ? 3 : 6);
    const dimensions = sweep.dimensions.filter((dimension) => weightiest.includes(dimension));
    // Each dimension has a whole step before it for its labels, and the score most of one after.
    const step = 1 / (dimensions.length + goals.length + 0.7);
    const axes = [
      ...dimensions.map((one) => dimensionAxis(one, drawn)),
      ...goals.map((name) => objectiveAxis(sweep, name, drawn)),
    ].map((axis, index) => ({ ...axis, x: (index + 1) * step }));
    const post = { ys: [height(0), height(1)], color: colors.text, width: 1, alpha: 0.7 };
    const posts = axes.map(({ x }) => ({ ...post, xs: [x, x] }));
    const paths = lines.map(({ entry, stroke }) => {
      const stops = axes.map(({ x, place }) => [x, height(place(entry))] as const);
      const crowded = stroke.width < 1.5 ? (lines.length > 80 ? 0.45 : 0.75) : 1;
      return { ...stroke, alpha: stroke.alpha * crowded, ...eased(stops) };
    });
    const drawing: Drawing = { lines: [...posts, ...paths], dots: [], bands: [] };
    return { axes, step, drawing, total: scored.length, weighed: dimensions.length };
  }, [sweep, entries, selected, colors, narrow]);

  if (!sweep.dimensions.length) return <Empty>{NO_DIMENSIONS}</Empty>;
  const drawn = drawing.lines.length - axes.length;
  const notes = [
    drawn < total && `${drawn} of ${number(total)} lines`,
    weighed < sweep.dimensions.length && `${weighed} of ${sweep.dimensions.length} dimensions`,
  ];
  return (
    <>
      <span class="ir-caption">
        <span class="ir-text">{notes.filter(Boolean).join(", ")}</span>
      </span>
      <Plot
        label={`Parallel coordinates of ${count(drawn, "trial")}`}
        layout={SQUARE}
        drawing={drawing}
        describe={describer(shown)}
        onPick={shown.onSelect}
      >
        {axes.flatMap(({ x, labels }, axis) => {
          const last = axis === axes.length - 1;
          return labels.map(({ place, text }) => (
            <Label
              key={`${axis}/${place}`}
              {...{ x, text }}
              y={height(place)}
              room={step * (last ? 0.68 : 0.95)}
              side={last ? "after" : "before"}
            />
          ));
        })}
      </Plot>
      <AxisNames axes={axes} room={step} />
    </>
  );
}

function eased(stops: readonly (readonly [number, number])[]): { xs: number[]; ys: number[] } {
  const [xs, ys]: [number[], number[]] = [[], []];
  for (const [x, y] of stops) {
    const [fromX = x, fromY = y] = [xs.at(-1), ys.at(-1)];
    for (const along of xs.length ? EASING : [1]) {
      xs.push(fromX + (x - fromX) * along);
      ys.push(fromY + (y - fromY) * along * along * (3 - 2 * along));
    }
  }
  return { xs, ys };
}
