// Numbers for people. ipyray/widgets/figures.py rounds the static views in the same way.
import type { Metric, Setting } from "../data/rows";

export const NONE = "–";
const NOT_FINITE = { nan: "NaN", inf: "∞", "-inf": "-∞" };
const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

export function number(value: number, digits = 4): string {
  const size = Math.abs(value);
  const whole = Number.isInteger(value) || size >= 10 ** (digits - 1);
  if (size < 1e9 && whole) return WHOLE.format(value);
  if (size >= 1e9 || size < 1e-3) return value.toExponential(digits - 2).replace("e+", "e");
  return value.toPrecision(digits);
}

/** A round number, such as an axis label or a count of CPUs, without trailing zeros. */
export function short(value: number): string {
  return number(value, 3).replace(/\.0+(?=e|$)|(?<=\.\d*[1-9])0+(?=e|$)/, "");
}

export function roughly(value: number): string {
  return short(Number(value.toPrecision(2)));
}

export function metric(value: Metric | null | undefined): string {
  if (value === null || value === undefined) return NONE;
  return typeof value === "number" ? number(value) : NOT_FINITE[value];
}

export function setting(value: Setting | undefined): string {
  if (value === undefined) return NONE;
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  return typeof value === "number" ? short(value) : value;
}

export function bytes(size: number | null): string {
  if (size === null) return NONE;
  const units = ["B", "KB", "MB", "GB", "TB", "PB"];
  let scaled = size;
  let unit = 0;
  for (; scaled >= 999.5 && unit < units.length - 1; unit++) scaled /= 1000;
  return `${Number(scaled.toFixed(scaled < 99.95 ? 1 : 0))} ${units[unit]}`;
}

export function duration(seconds: number): string {
  if (seconds < 9.95) return `${Number(Math.max(seconds, 0).toFixed(1))} s`;
  if (seconds < 89.5) return `${Math.round(seconds)} s`;
  const minutes = Math.round(seconds / 60);
  if (minutes < 90) return `${minutes} min`;
  const hours = seconds / 3600;
  return hours < 48 ? `${Number(hours.toFixed(1))} h` : `${Math.round(hours / 24)} days`;
}

export function ago(seconds: number): string {
  return seconds < 3 ? "now" : `${duration(Math.round(seconds))} ago`;
}

export function clock(time: number): string {
  const date = new Date(time * 1000);
  const today = date.toDateString() === new Date().toDateString();
  return today ? CLOCK.format(date) : `${DAY.format(date)}, ${CLOCK.format(date)}`;
}

export function percent(value: number | null): string {
  return value === null ? NONE : `${Math.round(value)}%`;
}

export function count(amount: number, noun: string): string {
  return `${WHOLE.format(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}
