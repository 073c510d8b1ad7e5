// What Parallel and Slice share. They draw on a unit square that fills the element, so that the
// user's text can be HTML that is placed by percentages.
import type { SweepRow } from "../data/rows";
import type { Layout } from "../plots/figure";
import { type Entry, objective, own } from "./entries";
import { ruler, wantsLog } from "./scales";

export const SQUARE: Layout = { x: { range: [0, 1] }, y: { range: [0, 1] }, margins: [0, 0, 0, 0] };
export const NO_DIMENSIONS = "This sweep has no dimensions. Add one, such as tune.uniform(0, 1).";

function axis(
  name: string,
  scale: "linear" | "log" | "category",
  read: (entry: Entry) => Entry["config"][string] | undefined,
  drawn: readonly Entry[],
) {
  const { place, labels } = ruler(scale, drawn.map(read));
  return { name, log: scale === "log", labels, place: (entry: Entry) => place(read(entry)) };
}

export type EntryAxis = ReturnType<typeof axis>;

/** A choice is one place on its axis, whatever was drawn inside it. */
export function dimensionAxis(
  { name, scale }: SweepRow["dimensions"][number],
  drawn: readonly Entry[],
) {
  const read = ({ config, trials }: Entry) =>
    own(trials[0]?.choices ?? {}, name) ?? own(config, name);
  return axis(name, scale, read, drawn);
}

export function objectiveAxis(sweep: SweepRow, name: string, drawn: readonly Entry[]) {
  const read = (entry: Entry) => objective(entry, sweep, name) ?? undefined;
  return axis(
    name,
    wantsLog(drawn.flatMap((one) => read(one) ?? [])) ? "log" : "linear",
    read,
    drawn,
  );
}

export function byImportance({ dimensions, importance }: SweepRow) {
  const weight = (name: string) => own(importance, name) ?? 0;
  return dimensions.toSorted((a, b) => weight(b.name) - weight(a.name));
}

interface LabelProps {
  x: number;
  y: number;
  /** The share of the plot's width that it may take. */
  room: number;
  side: "before" | "after" | "on";
  text: string;
}

export function Label({ x, y, room, side, text }: LabelProps) {
  const style = { left: `${x * 100}%`, bottom: `${y * 100}%`, maxWidth: `${room * 100}%` };
  return (
    <span class={`ir-text ir-tick ir-${side}`} style={style}>
      {text}
    </span>
  );
}

/** The names of axes, each centred on its `x`. */
export function AxisNames({ axes, room }: { axes: (EntryAxis & { x: number })[]; room: number }) {
  return (
    <div class="ir-legend ir-axes">
      {axes.map(({ name, log, x }) => (
        <span
          key={x}
          class="ir-text"
          title={name}
          style={{ left: `${x * 100}%`, width: `${Math.min(room, 2 * (1 - x)) * 100}%` }}
        >
          {name}
          {log && <span class="ir-dim"> log</span>}
        </span>
      ))}
    </div>
  );
}
