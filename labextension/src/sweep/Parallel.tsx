import { useMemo } from "preact/hooks";
import type { Drawing, Layout } from "../plots/figure";
import { Plot } from "../plots/Plot";
import { count, number } from "../ui/format";
import { useView } from "../ui/hooks";
import { Empty } from "../ui/Notice";
import { palette } from "../ui/theme";
import { type Entry, finite, own } from "./entries";
import { ruler, wantsLog } from "./scales";
import { describer, type Shown, styled } from "./shown";

const MAX_LINES = 200;
const OVERHANG = 0.05;
// Points along each stretch between two axes, which is eased so that lines are easier to follow.
const EASING = [0.1, 0.22, 0.36, 0.5, 0.64, 0.78, 0.9, 1];
// The frame fills the element, so that HTML labels can be placed by percentages.
const LAYOUT: Layout = {
  x: { range: [0, 1] },
  y: { range: [-OVERHANG, 1 + OVERHANG] },
  margins: [0, 0, 0, 0],
};

/** A choice is one place on its axis, whatever was drawn inside it. */
function chosen({ config, trials }: Entry, name: string) {
  return own(trials[0]?.choices ?? {}, name) ?? own(config, name);
}

/** One line for each trial, through its settings to its score. */
export function Parallel(shown: Shown) {
  const { sweep, entries, selected } = shown;
  const { dark, narrow } = useView();
  const colors = palette(dark);
  const { axes, drawing, total } = useMemo(() => {
    const scored = entries.filter(({ score }) => finite(score) !== null);
    const lines = styled({ sweep, entries: scored, selected }, MAX_LINES, colors);
    const weight = (name: string) => own(sweep.importance, name) ?? 0;
    const weightiest = sweep.dimensions
      .toSorted((a, b) => weight(b.name) - weight(a.name))
      .slice(0, narrow ? 3 : 6);
    const drawn = lines.map(({ entry }) => entry);
    const scoreScale = wantsLog(drawn.map(({ score }) => score as number)) ? "log" : "linear";
    const dimensions = sweep.dimensions
      .filter((dimension) => weightiest.includes(dimension))
      .map(({ name, scale }) => ({ name, scale, read: (entry: Entry) => chosen(entry, name) }));
    const axes = [
      ...dimensions,
      { name: sweep.metric, scale: scoreScale, read: (entry: Entry) => entry.score } as const,
    ].map((axis, index, all) => ({
      ...axis,
      ...ruler(axis.scale, drawn.map(axis.read)),
      x: (index + 0.5) / all.length,
    }));
    const post = { ys: [0, 1], color: colors.text, width: 1, alpha: 0.7 };
    const posts = axes.map(({ x }) => ({ ...post, xs: [x, x] }));
    const paths = lines.map(({ entry, stroke }) => {
      const stops = axes.map(({ x, place, read }) => [x, place(read(entry))] as const);
      const crowded = stroke.width < 1.5 ? (lines.length > 80 ? 0.45 : 0.75) : 1;
      return { ...stroke, alpha: stroke.alpha * crowded, ...eased(stops) };
    });
    const drawing: Drawing = { lines: [...posts, ...paths], dots: [], bands: [] };
    return { axes, drawing, total: scored.length };
  }, [sweep, entries, selected, colors, narrow]);

  if (axes.length < 2)
    return <Empty>This sweep has no dimensions. Add one, such as tune.uniform(0, 1).</Empty>;
  const drawn = drawing.lines.length - axes.length;
  const notes = [
    drawn < total && `${drawn} of ${number(total)} lines`,
    axes.length <= sweep.dimensions.length &&
      `${axes.length - 1} of ${sweep.dimensions.length} dimensions`,
  ];
  return (
    <>
      <span class="ir-caption">{notes.filter(Boolean).join(", ")}</span>
      <Plot
        label={`Parallel coordinates of ${count(drawn, "trial")}`}
        layout={LAYOUT}
        drawing={drawing}
        describe={describer(shown)}
        onPick={shown.onSelect}
      >
        {axes.flatMap(({ x, labels }, axis) =>
          labels.map(({ place, text }) => (
            <span
              key={`${axis}/${place}`}
              class={axis === axes.length - 1 ? "ir-text ir-tick ir-after" : "ir-text ir-tick"}
              style={{
                left: `${x * 100}%`,
                bottom: `${((place + OVERHANG) / (1 + 2 * OVERHANG)) * 100}%`,
                maxWidth: `${(axis ? 95 : 50) / axes.length}%`,
              }}
            >
              {text}
            </span>
          )),
        )}
      </Plot>
      <div class="ir-legend ir-axes">
        {axes.map(({ name, scale, x }) => (
          <span key={x} class="ir-text" title={name}>
            {name}
            {scale === "log" && <span class="ir-dim"> log</span>}
          </span>
        ))}
      </div>
    </>
  );
}

function eased(stops: readonly (readonly [number, number])[]): { xs: number[]; ys: number[] } {
  const [xs, ys]: [number[], number[]] = [[], []];
  // A trial that never drew from a dimension passes its axis by.
  for (const [x, y] of stops.filter(([, y]) => !Number.isNaN(y))) {
    const [fromX = x, fromY = y] = [xs.at(-1), ys.at(-1)];
    for (const along of xs.length ? EASING : [1]) {
      xs.push(fromX + (x - fromX) * along);
      ys.push(fromY + (y - fromY) * along * along * (3 - 2 * along));
    }
  }
  return { xs, ys };
}
