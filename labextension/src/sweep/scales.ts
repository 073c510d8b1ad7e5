import type { Dimension, Setting } from "../data/rows";
import { setting, short } from "../ui/format";
import { sortBy } from "../ui/sorting";

const MAX_CATEGORY_LABELS = 7;
const UNUSED_GAP = 0.2;

export function extent(values: Iterable<number>): [number, number] {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    if (value < low) low = value;
    if (value > high) high = value;
  }
  return [low, high];
}

/** Whether values span so many powers of ten that a linear axis would flatten most of them. */
export function wantsLog(values: Iterable<number>): boolean {
  const [low, high] = extent(values);
  return low > 0 && high / low > 300;
}

/** One axis of a chart of settings. Places run from 0 to 1. */
export interface Ruler {
  place(value: Setting | undefined): number;
  labels: { place: number; text: string }[];
}

/** A trial that never drew from a dimension has a place of its own, below the values. */
export function ruler(scale: Dimension["scale"], values: readonly (Setting | undefined)[]): Ruler {
  const present = values.filter((value) => value !== undefined);
  const { place, labels } = valueRuler(scale, present);
  if (present.length === values.length) return { place, labels };
  const lift = (place: number) => UNUSED_GAP + place * (1 - UNUSED_GAP);
  return {
    place: (value) => (value === undefined ? 0 : lift(place(value))),
    labels: [
      { place: 0, text: "unused" },
      ...labels.map(({ place, text }) => ({ place: lift(place), text })),
    ],
  };
}

function valueRuler(scale: Dimension["scale"], present: readonly Setting[]): Ruler {
  const numbers = present.filter((value) => typeof value === "number");
  if (scale === "category" || numbers.length < present.length) return categories(present);
  const [low, high] = extent(numbers);
  const log = scale === "log" && low > 0;
  const [warp, unwarp] = log ? [Math.log, Math.exp] : [Number, Number];
  const span = warp(high) - warp(low);
  const place = (value: unknown) =>
    typeof value !== "number" ? Number.NaN : span ? (warp(value) - warp(low)) / span : 0.5;
  const middle = Number(unwarp(warp(low) + span / 2).toPrecision(2));
  const whole = numbers.every(Number.isInteger);
  const ticks = new Set(numbers.length ? [low, whole ? Math.round(middle) : middle, high] : []);
  const labels = [...ticks].map((tick) => ({ place: place(tick), text: short(tick) }));
  const apart = ({ place }: { place: number }) => place % 1 === 0 || Math.abs(place - 0.5) < 0.3;
  return { place, labels: labels.filter(apart) };
}

function categories(values: readonly Setting[]): Ruler {
  const distinct = sortBy([...new Set(values)], (value) =>
    typeof value === "number" ? value : setting(value),
  );
  const last = distinct.length - 1;
  const places = new Map(distinct.map((value, index) => [value, last ? index / last : 0.5]));
  const every = Math.ceil(distinct.length / MAX_CATEGORY_LABELS);
  return {
    place: (value) => (value === undefined ? Number.NaN : (places.get(value) ?? Number.NaN)),
    labels: [...places]
      .filter((_, index) => index % every === 0)
      .map(([value, place]) => ({ place, text: setting(value) })),
  };
}
