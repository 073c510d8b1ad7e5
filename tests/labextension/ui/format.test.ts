import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";
import * as format from "../../../labextension/src/ui/format";
import { Random } from "../madeUp";

test("a metric has four digits, or a sign for what is not finite", () => {
  const values = [0.95901234, 1234567.8, 0.00012345, "nan", "-inf", null] as const;
  assert.deepEqual(values.map(format.metric), ["0.9590", "1,234,568", "1.23e-4", "NaN", "-∞", "–"]);
});

test("a setting reads as in Python, with no trailing zeros", () => {
  const values = [0.1, 1e-5, 100, true, null, "0.10", undefined];
  assert.deepEqual(values.map(format.setting), ["0.1", "1e-5", "100", "True", "None", "0.10", "–"]);
});

test("ages, shares and counts are rounded to whole numbers", () => {
  assert.deepEqual([2.9, 3.4, 600].map(format.ago), ["now", "3 s ago", "10 min ago"]);
  assert.deepEqual([49.6, null].map(format.percent), ["50%", "–"]);
  assert.deepEqual(
    [1, 2000].map((n) => format.count(n, "job")),
    ["1 job", "2,000 jobs"],
  );
});

const random = new Random(1);
const many = (make: () => number) => Array.from({ length: 2000 }, make);
const SIZES = [
  ...[0, 9.95, 9.9996, 89.5, 99.95, 99.96, 999.5, 999.96, 5370, 172_800, 1e-3, 1e9],
  ...many(() => 10 ** (random.share() * 30 - 13)),
  ...many(() => random.share() * 200_000),
  // These fall exactly between two roundings.
  ...many(() => random.below(2000) / 2 ** random.below(12)),
  ...many(() => random.below(1000) * 250),
];
const NUMBERS = [...SIZES, ...SIZES.map((size) => 0 - size), Number.MAX_VALUE, Number.MIN_VALUE];
const CASES = {
  number: [format.number, NUMBERS],
  short: [format.short, NUMBERS],
  size: [format.bytes, SIZES.map(Math.round)],
  duration: [format.duration, SIZES],
} as const;

const IN_PYTHON = `
import json, sys
from ipyray.widgets import figures
cases = json.load(sys.stdin)
print(json.dumps({name: [*map(getattr(figures, name), cases[name][1])] for name in cases}))`;
const inPython: Record<string, string[]> = JSON.parse(
  execFileSync("python3", ["-c", IN_PYTHON], {
    input: JSON.stringify(CASES),
    encoding: "utf8",
    env: { ...process.env, PYTHONPATH: "kernel_ext:runtime" },
  }),
);

for (const [name, [write, values]] of Object.entries(CASES)) {
  test(`figures.${name} in a static view agrees with the live view`, () => {
    for (const [index, value] of values.entries()) {
      assert.deepEqual([value, write(value)], [value, inPython[name]?.[index]]);
    }
  });
}
