import type { SweepRow, TrialRow } from "../data/rows";
import { isMetric, own, seedOf } from "./entries";

/** Every trial, unrounded, in the order of their numbers. */
export function trialsCsv(sweep: SweepRow, trials: readonly TrialRow[]): string {
  const columns = new Map<string, (trial: TrialRow) => string>();
  // A name that is taken gets a prefix, as in `sweep.trials`.
  const add = (name: string, prefix: string, read: (trial: TrialRow) => string) =>
    columns.set(columns.has(name) ? `${prefix}/${name}` : name, read);
  const ours = (name: string, read: (trial: TrialRow) => string | number | boolean) =>
    add(name, "trial", (trial) => field(read(trial)));
  if (sweep.parts) ours("sweep", ({ part = "" }) => part);
  ours("trial", ({ number }) => number);
  if (sweep.seeds > 1) {
    ours("config", ({ group }) => group);
    ours("seed", (trial) => seedOf(trial, sweep));
  }
  ours("state", ({ state }) => state);
  if (sweep.inherited) ours("inherited", ({ inherited = false }) => inherited);
  for (const { name } of sweep.dimensions) {
    add(name, "config", ({ config }) => field(own(config, name)));
  }
  for (const name of new Set(trials.flatMap(({ metrics }) => Object.keys(metrics)))) {
    add(name, "metrics", ({ metrics, score }) => {
      const value = name === sweep.metric && sweep.scores_best ? score : own(metrics, name);
      return isMetric(value) ? String(value) : field(value);
    });
  }
  for (const name of ["reports", "seconds", "error"] as const) ours(name, (trial) => trial[name]);
  const place = ({ part }: TrialRow) => sweep.parts?.findIndex(({ name }) => name === part) ?? 0;
  const readers = [...columns.values()];
  const lines = trials
    .toSorted((a, b) => place(a) - place(b) || a.number - b.number)
    .map((trial) => readers.map((read) => read(trial)));
  return [[...columns.keys()].map(field), ...lines].map((row) => `${row.join(",")}\r\n`).join("");
}

function field(value: string | number | boolean | null | undefined): string {
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value !== "string") return String(value ?? "");
  // A spreadsheet would run text that starts like a formula.
  const text = /^\s*[=+\-@]|^[\t\r]/.test(value) ? `'${value}` : value;
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

export function download(name: string, csv: string): void {
  const link = document.createElement("a");
  // The byte order mark tells Excel that the text is UTF-8.
  link.href = URL.createObjectURL(new Blob(["\ufeff", csv], { type: "text/csv" }));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
