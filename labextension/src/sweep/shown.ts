import type { SweepRow } from "../data/rows";
import { metric, setting } from "../ui/format";
import type { Palette } from "../ui/theme";
import { type Entry, isBest, objectivesOf, own, reported } from "./entries";
import type { Curves } from "./lookup";

/** What the table and each chart are given: the entries that pass the filter, best first. */
export interface Shown {
  sweep: SweepRow;
  entries: readonly Entry[];
  /** Whether a filter hides some. */
  filtered: boolean;
  curves: Curves;
  onCurves(metric: string): void;
  selected: string | null;
  onSelect(key: string | null): void;
}

export interface Styled {
  entry: Entry;
  stroke: { key: string; color: string; width: number; alpha: number; dashed: boolean };
}

export const inheritedColor = (colors: Palette) => colors.series[2] ?? "";

/** The colour of one sweep in a comparison. */
export function partColor(sweep: SweepRow, part: string | undefined, colors: Palette) {
  const index = sweep.parts?.findIndex(({ name }) => name === part) ?? -1;
  return index < 0 ? undefined : (colors.series[index] ?? `hsl(${(index * 137) % 360}, 60%, 55%)`);
}

/** From 0 to 1, and the same each time, in an order that follows no grid's period. */
export function scattered(number: number): number {
  return (Math.imul(number, 0x9e3779b1) >>> 0) / 2 ** 32;
}

/**
 * At most about `limit` entries to draw, bottom layer first: the best, the running, the selected,
 * and a sample of the rest that stays the same from one update to the next.
 */
export function styled(
  { sweep, entries, selected }: Pick<Shown, "sweep" | "entries" | "selected">,
  limit: number,
  colors: Palette,
): Styled[] {
  const stride = 2 ** Math.ceil(Math.log2(Math.max(entries.length / (limit / 2), 1)));
  const done = entries.reduce((sum, { state }) => sum + Number(state === "done"), 0);
  const several = objectivesOf(sweep).length > 1;
  let [running, best] = [0, 0];
  const isChosen = (entry: Entry, index: number) =>
    entries.length <= limit ||
    index < limit / 2 ||
    entry.key === selected ||
    (entry.state === "running" && running++ < limit / 4) ||
    (sweep.parts && isBest(entry, sweep) && best++ < limit / 4) ||
    scattered(entry.number) < 1 / stride;
  const chosen: [Entry, number][] = [];
  let better = 0;
  entries.forEach((entry, index) => {
    if (isChosen(entry, index)) chosen.push([entry, better / done]);
    if (entry.state === "done") better++;
  });
  const layers = chosen.toReversed().map(([entry, place]) => {
    const stroke = { key: entry.key, color: colors.faint, width: 1, alpha: 0.8, dashed: false };
    let layer = 0;
    if (entry.state === "done") {
      // The top of the ramp is kept for the few best.
      const step = several ? 1 : Math.floor((1 - Math.sqrt(place)) * (colors.ramp.length - 1.001));
      // Without a GPU, a canvas draws a crowd of one-pixel lines several times as fast.
      const width = chosen.length > 40 ? 1 : 1.25;
      const color = entry.inherited ? inheritedColor(colors) : colors.ramp[step];
      Object.assign(stroke, { color, width, alpha: 0.9 });
      layer = 1;
    }
    if (entry.state === "running") {
      Object.assign(stroke, { color: colors.running, width: 1.5, alpha: 1, dashed: true });
      layer = 2;
    }
    if (isBest(entry, sweep)) {
      Object.assign(stroke, { color: colors.ramp.at(-1), width: 2.25, alpha: 1 });
      layer = 3;
    }
    if (entry.part && layer > 0) {
      Object.assign(stroke, { color: partColor(sweep, entry.part, colors) });
      if (layer === 1) stroke.alpha = 0.5;
    }
    if (entry.key === selected) {
      Object.assign(stroke, { color: colors.marked, width: 3, alpha: 1, dashed: false });
      layer = 4;
    }
    return { entry, stroke, layer };
  });
  return layers.sort((a, b) => a.layer - b.layer);
}

export function dotSize({ width }: Styled["stroke"], among: number): number {
  return (among > 300 ? 1.5 : among > 40 ? 3 : 4) + 2.2 * width;
}

/** The tooltip of a line. */
export function describer({ sweep, entries }: Shown): (key: string) => string {
  return (key) => {
    const entry = entries.find((candidate) => candidate.key === key);
    if (!entry) return "";
    const settings = sweep.dimensions
      .slice(0, 6)
      .map(({ name }) => `${name} = ${setting(own(entry.config, name)).slice(0, 40)}`);
    const score = `${sweep.metric} ${metric(entry.score)}`;
    const title = [entry.name, entry.state, score, entry.partial, entry.inherited && "inherited"]
      .filter(Boolean)
      .join(" · ");
    const others = objectivesOf(sweep)
      .slice(1)
      .map((name) => `${name} ${reported(own(entry.metrics, name))}`);
    return [title, ...others, ...settings].join("\n");
  };
}
