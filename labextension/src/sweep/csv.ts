import type { SweepRow, TrialRow } from "../data/rows";
import { own } from "./entries";

/** Every trial, unrounded, in the order of their numbers. */
export function trialsCsv(sweep: SweepRow, trials: readonly TrialRow[]): string {
  const dimensions = sweep.dimensions.map(({ name }) => name);
  const metrics = [...new Set(trials.flatMap((trial) => Object.keys(trial.metrics)))];
  const grouped = sweep.seeds > 1;
  const header = ["trial", ...(grouped ? ["config"] : []), "state", ...dimensions, ...metrics];
  const lines = trials
    .toSorted((a, b) => a.number - b.number)
    .map((trial) => [
      ...[trial.number, ...(grouped ? [trial.group] : []), trial.state].map(field),
      ...dimensions.map((name) => field(own(trial.config, name))),
      ...metrics.map((name) => own(trial.metrics, name) ?? ""),
      ...[trial.reports, trial.seconds, trial.error].map(field),
    ]);
  const rows = [[...header, "reports", "seconds", "error"].map(field), ...lines];
  return rows.map((row) => `${row.join(",")}\r\n`).join("");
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
