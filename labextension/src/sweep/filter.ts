// The filter box: words to look for, and comparisons such as `lr < 1e-3`.
import type { Plain, SweepRow, TrialRow } from "../data/rows";
import { duration, number, setting, short } from "../ui/format";
import { type Entry, isMetric, memoize, onFront, own, reported, seedOf } from "./entries";

export interface Filter {
  matches(entry: Entry): boolean;
  /** The metrics that it reads. */
  metrics: string[];
  /** Why the text cannot be used. Such a filter hides nothing. */
  mistake: string;
}

type Test = (entry: Entry) => boolean;

interface Field {
  name: string;
  /** A config has a value for each seed, and matches if one of them does. */
  read(entry: Entry): (Plain | undefined)[];
  /** A number as the table shows it. */
  round(value: number): string;
  isMetric?: boolean;
}

const QUOTED = `"[^"]*"|'[^']*'|\`[^\`]*\``;
const GROUPED_DIGITS = String.raw`-?\d{1,3}(?:,\d{3})+(?![\d.])`;
const OPERATOR = "<=|>=|!=|==|[<>=:]";
const EXCEPTION = /^[\w.]*[A-Z][a-z]\w*: /;
const ORDERS: Record<string, (a: number, b: number) => boolean> = {
  "<": (a, b) => a < b,
  "<=": (a, b) => a <= b,
  ">": (a, b) => a > b,
  ">=": (a, b) => a >= b,
};
// As word processors and phones rewrite them.
const TYPED: Record<string, string> = { "“": '"', "”": '"', "−": "-", "≤": "<=", "≥": ">=" };

export function parseFilter(typed: string, sweep: SweepRow, trials: readonly TrialRow[]): Filter {
  const text = typed.replace(/[“”−≤≥]/g, (mark) => TYPED[mark] ?? mark).trim();
  const fields = fieldsOf(sweep);
  const [tests, metrics]: [Test[], string[]] = [[], []];
  try {
    for (const [, name, operator, value, word] of text.matchAll(termPattern(text, fields))) {
      // A comparison that is still being typed has no value yet.
      if (name && operator && value) {
        const field = find(unquoted(name), fields, sweep);
        if (field.isMetric) metrics.push(field.name);
        tests.push(comparison(field, operator, value));
      } else if (word && word.toLowerCase() !== "and") {
        tests.push(mention(unquoted(word)));
      }
    }
  } catch (error) {
    // A pasted error may hold anything that a comparison does.
    const phrase = plain(typed);
    const pasted = EXCEPTION.test(text) || trials.some((trial) => errorOf(trial).includes(phrase));
    if (pasted) return { matches: mention(typed), metrics: [], mistake: "" };
    return { matches: () => true, metrics: [], mistake: (error as Error).message };
  }
  return { matches: (entry) => tests.every((test) => test(entry)), metrics, mistake: "" };
}

function fieldsOf(sweep: SweepRow): Field[] {
  const field = (name: string, read: (entry: Entry) => Plain | undefined, round = number) => ({
    name,
    read: (entry: Entry) => [read(entry)],
    round,
  });
  const ofSeeds = (name: string, read: (trial: TrialRow) => number): Field => ({
    name,
    read: ({ trials }) => trials.map(read),
    round: number,
  });
  // The user's names come first, and so hide ours.
  return [
    field(sweep.metric, ({ score }) => score),
    ...sweep.dimensions.map(({ name }) => field(name, ({ config }) => own(config, name), short)),
    ...sweep.metrics.map((name) => ({
      ...field(name, ({ metrics }) => own(metrics, name)),
      isMetric: true,
    })),
    ofSeeds("trial", (trial) => trial.number),
    ofSeeds("config", ({ group }) => group),
    ...(sweep.seeds > 1 ? [ofSeeds("seed", (trial) => seedOf(trial, sweep))] : []),
    ...(sweep.parts ? [field("sweep", ({ part }) => part)] : []),
    field("inherited", ({ inherited = false }) => inherited),
    field("front", (entry) => onFront(entry, sweep)),
    field("state", ({ state }) => state),
    field("reports", ({ reports }) => reports),
    field(
      "time",
      ({ seconds }) => seconds,
      (seconds) => duration(seconds).replace(/ s$/, ""),
    ),
    field("score", ({ score }) => score),
  ];
}

/** A name with a space or a sign in it needs no quotes if the sweep has it. */
function termPattern(text: string, fields: Field[]): RegExp {
  const odd = fields
    .map(({ name }) => name)
    .filter((name) => /[\s<>=!:,]/.test(name) && text.toLowerCase().includes(name.toLowerCase()))
    .sort((a, b) => b.length - a.length)
    .map((name) => name.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  const name = [QUOTED, ...odd, "[^\\s<>=!:,]+"].join("|");
  const value = `${QUOTED}|${GROUPED_DIGITS}|[^\\s,]*`;
  return new RegExp(`(${name})\\s*(${OPERATOR})\\s*(${value})|(${QUOTED}|[^\\s,]+)`, "gi");
}

function find(name: string, fields: Field[], sweep: SweepRow): Field {
  const found =
    fields.find((field) => field.name === name) ??
    fields.find((field) => field.name.toLowerCase() === name.toLowerCase());
  if (found) return found;
  const examples = [sweep.metric, ...sweep.dimensions.map(({ name }) => name)].slice(0, 6);
  throw new Error(`No column is called ${name}. Try ${examples.join(", ")} or state.`);
}

function comparison({ read, round }: Field, operator: string, typed: string): Test {
  const text = unquoted(typed).toLowerCase();
  const wanted = numberIn(text);
  const ordered = ORDERS[operator];
  if (ordered && Number.isNaN(wanted)) throw new Error(`${operator} needs a number, not ${typed}.`);
  function equals(value: Plain | undefined): boolean {
    if (typeof value !== "number") {
      const spellings = [setting(value), isMetric(value) ? reported(value) : ""];
      return spellings.some((spelling) => spelling !== "" && spelling.toLowerCase() === text);
    }
    // Rounding keeps three digits at least, or one of a time, so most values need no formatting.
    const near = Math.abs(value - wanted) < Math.abs(wanted) / 2;
    return value === wanted || (near && numberIn(round(value)) === wanted);
  }
  if (!ordered) return (entry) => read(entry).some(equals) !== (operator === "!=");
  const passes = (value: Plain | undefined) =>
    typeof value === "number" &&
    (ordered(value, wanted) || (operator.endsWith("=") && equals(value)));
  return (entry) => read(entry).some(passes);
}

function numberIn(text: string): number {
  return text ? Number(text.replace(/[_,]/g, "")) : Number.NaN;
}

function unquoted(text: string): string {
  return text.replace(/^(["'`])(.*)\1$/, "$2");
}

/** An error of several lines is pasted as one. */
function plain(text: string): string {
  return text.trim().replace(/\s+/g, " ").toLowerCase();
}

const errorOf = memoize((trial: TrialRow) => plain(trial.error));

const textOf = memoize((entry: Entry) => {
  const values = [...Object.values(entry.config), ...Object.values(entry.metrics)];
  const words = values.filter((value) => typeof value !== "number").map(setting);
  const marks = [entry.state, entry.inherited ? "inherited" : "", plain(entry.part ?? "")];
  return [...marks, ...words.map(plain), ...entry.trials.map(errorOf)].join("\n");
});

function mention(text: string): Test {
  const word = plain(text);
  const wanted = /^#?\d+$/.test(word) ? Number(word.replace("#", "")) : undefined;
  return (entry) => textOf(entry).includes(word) || wanted === entry.number;
}
