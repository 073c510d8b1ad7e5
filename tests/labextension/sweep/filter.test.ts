import assert from "node:assert/strict";
import { test } from "node:test";
import { configEntries, trialEntry } from "../../../labextension/src/sweep/entries";
import { parseFilter } from "../../../labextension/src/sweep/filter";
import { forSeeds, sweep, trial } from "../madeUp";

const TRIALS = [
  trial(0, {
    score: 0.5,
    config: { lr: 0.001, activation: "relu" },
    metrics: { loss: 3, "val acc": 0.4, steps: 12345.6, note: "Warm start" },
  }),
  trial(1, {
    state: "failed",
    score: 0.99,
    config: { lr: 0.01, activation: "tanh" },
    error: "ValueError: no such column\n  expected dim=3, got <2>",
  }),
  trial(2, { score: 0.948_86, config: { lr: 0.0123456, activation: "leaky relu" }, seconds: 1500 }),
  trial(3, { state: "diverged", score: "nan", config: { lr: 0.1, activation: "tanh" } }),
  trial(4, { state: "running", score: 0.7, config: { lr: 1e-4, activation: "relu" }, reports: 9 }),
];
const ENTRIES = TRIALS.map(trialEntry);
const METRICS = ["loss", "val acc", "steps", "note"];
const ALL = [0, 1, 2, 3, 4];

const parse = (text: string) =>
  parseFilter(text, sweep(["lr", "activation"], { metrics: METRICS }), TRIALS);
const kept = (text: string) => ENTRIES.filter(parse(text).matches).map(({ number }) => number);

for (const [text, numbers] of Object.entries({
  "": ALL,
  RELU: [0, 2, 4],
  diverged: [3],
  sigmoid: [],
  "lr<1e-2": [0, 4],
  " LR >= 0.01 , accuracy > .8": [1, 2],
  "accuracy <= 1": [0, 1, 2, 4],
  "lr=0.0123": [2],
  "loss == 3": [0],
  "time > 1_000": [2],
  "reports > 1": [4],
  "trial >= 3": [3, 4],
  "activation = relu and state != running": [0],
  'activation:"leaky relu"': [2],
  "such column": [1],
  '"column such"': [],
  "#3": [3],
  "lr <": ALL,
  "accuracy = 0.9489": [2],
  "accuracy >= 0.9489": [1, 2],
  "accuracy = 0.9": [],
  "accuracy = NaN": [3],
  "steps = 12,346": [0],
  '"val acc" > 0.3': [0],
  "Val Acc > 0.3 relu": [0],
  "“val acc” ≥ 0.5": [],
  'note = "warm start"': [0],
  warm: [0],
  "config = 1": [1],
  "ValueError: no such": [1],
  "KeyError: no such": [],
  "ValueError: no such column expected dim=3, got <2>": [1],
  "expected dim=3": [1],
  expected: [1],
})) {
  test(`the filter [${text}] keeps trials [${numbers}]`, () => {
    assert.equal(parse(text).mistake, "");
    assert.deepEqual(kept(text), numbers);
  });
}

for (const [text, mistake] of [
  ["rate < 1", "No column is called rate. Try accuracy, lr, activation or state."],
  ["constructor = 1", "No column is called constructor. Try accuracy, lr, activation or state."],
  ['"val ac" > 1', "No column is called val ac. Try accuracy, lr, activation or state."],
  ["tanh lr < small", "< needs a number, not small."],
] as const) {
  test(`the filter [${text}] says what is wrong, and hides nothing`, () => {
    assert.equal(parse(text).mistake, mistake);
    assert.deepEqual(kept(text), ALL);
  });
}

test("a filter names the metrics that must be fetched for it", () => {
  assert.deepEqual(parse("VAL ACC > 0 lr < 1 accuracy > 0").metrics, ["val acc"]);
});

test("config, seed and trial mean the same by config as by trial", () => {
  const trials = [0, 1, 2, 3, 4, 5].map((n) => trial(n, { group: Math.floor(n / 3) }));
  const names = (text: string) =>
    [...configEntries(trials, sweep([], { seeds: 3 })), ...trials.map(trialEntry)]
      .filter(parseFilter(text, sweep([], { seeds: 3 }), trials).matches)
      .map(({ key }) => key);
  assert.deepEqual(names("config = 1"), ["c1", "t3", "t4", "t5"]);
  assert.deepEqual(names("seed = 2"), ["c0", "c1", "t2", "t5"]);
  assert.deepEqual(names("trial = 1"), ["c0", "t1"]);
});

test("a trial must match every term", () => {
  const terms = ["relu", "done", "lr < 0.05", "accuracy > 0.6", "state != failed", "#2"];
  forSeeds((random) => {
    const chosen = random.list(3, () => random.pick(terms));
    const common = ALL.filter((number) => chosen.every((term) => kept(term).includes(number)));
    assert.deepEqual(kept(chosen.join(random.pick([" ", ", ", " and "]))), common);
  });
});

test("any text gives a filter, and one with a mistake hides nothing", () => {
  const pieces = ["lr", "state", "1", "relu", ..."<>=!:,\"' #([\\*"];
  forSeeds((random) => {
    const text = random.list(8, () => random.pick(pieces)).join("");
    const numbers = kept(text);
    if (parse(text).mistake) assert.deepEqual(numbers, ALL);
  });
});
