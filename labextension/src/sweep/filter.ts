// The filter box: words to look for, and comparisons such as `lr < 1e-3`.
import type { SweepRow } from "../data/rows";
import { setting } from "../ui/format";
import { type Entry, memoize, own } from "./entries";

export interface Filter {
  matches(entry: Entry): boolean;
  /** Why the text cannot be used. Such a filter hides nothing. */
  mistake: string;
}

type Test = (entry: Entry) => boolean;

const TERM =
  /([^\s<>=!:,]+)\s*(<=|>=|!=|==|[<>=:])\s*("[^"]*"|'[^']*'|[^\s,]*)|"([^"]*)"|([^\s,]+)/g;
const ORDERS: Record<string, (a: number, b: number) => boolean> = {
  "<": (a, b) => a < b,
  "<=": (a, b) => a <= b,
  ">": (a, b) => a > b,
  ">=": (a, b) => a >= b,
};

export function parseFilter(text: string, sweep: SweepRow, metrics: readonly string[]): Filter {
  const tests: Test[] = [];
  try {
    for (const [, name, operator, value, phrase, word] of text.matchAll(TERM)) {
      // A comparison that is still being typed has no value yet.
      if (name && operator && value) {
        tests.push(comparison(reader(name, sweep, metrics), operator, value));
      } else if (!name && word?.toLowerCase() !== "and") {
        tests.push(mention((phrase ?? word ?? "").toLowerCase()));
      }
    }
  } catch (error) {
    return { matches: () => true, mistake: (error as Error).message };
  }
  return { matches: (entry) => tests.every((test) => test(entry)), mistake: "" };
}

function reader(name: string, sweep: SweepRow, metrics: readonly string[]) {
  const readers = new Map<string, (entry: Entry) => unknown>([
    ["trial", ({ number }) => number],
    ["state", ({ state }) => state],
    ["reports", ({ reports }) => reports],
    ["time", ({ seconds }) => seconds],
    ["score", ({ score }) => score],
  ]);
  for (const key of metrics) readers.set(key, (entry) => own(entry.metrics, key));
  for (const { name } of sweep.dimensions) readers.set(name, (entry) => own(entry.config, name));
  readers.set(sweep.metric, ({ score }) => score);
  const names = [...readers.keys()];
  const found =
    readers.get(name) ??
    readers.get(names.find((key) => key.toLowerCase() === name.toLowerCase()) ?? name);
  if (found) return found;
  const examples = [sweep.metric, ...sweep.dimensions.map(({ name }) => name)].slice(0, 6);
  throw new Error(`No column is called ${name}. Try ${examples.join(", ")} or state.`);
}

function comparison(read: (entry: Entry) => unknown, operator: string, typed: string): Test {
  const text = typed.replace(/^(["'])(.*)\1$/, "$2").toLowerCase();
  const wanted = text ? Number(text.replaceAll("_", "")) : Number.NaN;
  const ordered = ORDERS[operator];
  if (ordered && Number.isNaN(wanted)) throw new Error(`${operator} needs a number, not ${typed}.`);
  return (entry) => {
    const value = read(entry) as string | number | boolean | null | undefined;
    if (ordered) return typeof value === "number" && ordered(value, wanted);
    // A number also equals what the table shows for it, which has three digits.
    const equal =
      typeof value === "number"
        ? value === wanted || (!Number.isInteger(value) && Number(value.toPrecision(3)) === wanted)
        : setting(value).toLowerCase() === text;
    return equal !== (operator === "!=");
  };
}

const textOf = memoize((entry: Entry) => {
  const settings = Object.values(entry.config).filter((value) => typeof value !== "number");
  const errors = entry.trials.map(({ error }) => error);
  return [entry.state, ...settings.map(setting), ...errors].join("\n").toLowerCase();
});

function mention(word: string): Test {
  const number = /^#?\d+$/.test(word) ? Number(word.replace("#", "")) : undefined;
  return (entry) => textOf(entry).includes(word) || number === entry.number;
}
