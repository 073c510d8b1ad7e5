import assert from "node:assert/strict";
import { test } from "node:test";
import type { TrialRow, TrialState } from "../../../labextension/src/data/rows";
import {
  configEntries,
  curveOf,
  isBest,
  rank,
  STATES,
  trialEntry,
} from "../../../labextension/src/sweep/entries";
import { forSeeds, sweep, trial } from "../madeUp";

function config(seeds: number, ...each: Partial<TrialRow>[]) {
  const [entry] = configEntries(
    each.map((fields, n) => trial(n, { group: 0, ...fields })),
    sweep([], { seeds }),
  );
  assert.ok(entry);
  return entry;
}

test("a config has the mean of its seeds, with Student's interval", () => {
  const { score, margin, seconds } = config(3, { score: 6 }, { score: 7 }, { score: 8 });
  assert.deepEqual([score, margin?.toFixed(3), seconds], [7, "2.484", 6]);
});

test("the interval of many seeds is Student's too", () => {
  const scores = Array.from({ length: 30 }, (_, n) => ({ score: n % 2 ? 1 : -1 }));
  // t is 2.045 at 29 degrees of freedom, and the standard error is 1 / sqrt(29).
  assert.equal(config(30, ...scores).margin?.toFixed(3), "0.380");
});

test("unfinished seeds count only until one has finished", () => {
  const running = { state: "running", score: 1 } as const;
  assert.equal(config(2, running, { ...running, score: 3 }).score, 2);
  const { score, margin } = config(2, running, { score: 3 });
  assert.deepEqual([score, margin], [3, null]);
});

for (const [states, state] of [
  [["done", "done"], "done"],
  [["done"], "running"],
  [["pending"], "pending"],
  [["done", "failed"], "failed"],
  [["failed", "running"], "running"],
] satisfies [TrialState[], TrialState][]) {
  test(`a config of two seeds that has [${states}] is ${state}`, () => {
    assert.equal(config(2, ...states.map((state) => ({ state }))).state, state);
  });
}

test("a config is the best if one of its seeds is", () => {
  const entry = config(2, {}, {});
  assert.deepEqual(
    [1, 2, null].map((best) => isBest(entry, sweep([], { best }))),
    [true, false, false],
  );
});

test("an entry is made anew only when one of its rows is", () => {
  const [first, second] = [trial(0), trial(1, { group: 0 })];
  const [entry] = configEntries([first, second], sweep([], { seeds: 2 }));
  assert.equal(trialEntry(first), trialEntry(first));
  assert.equal(configEntries([first, second], sweep([], { seeds: 2 }))[0], entry);
  assert.equal(
    configEntries([first, { ...second, score: 4 }], sweep([], { seeds: 2 }))[0]?.score,
    4,
  );
});

test("a curve leaves out what is not finite", () => {
  const entry = trialEntry(
    trial(0, {
      curve: [
        [1, 5],
        [2, "nan"],
        [3, 4],
      ],
    }),
  );
  assert.deepEqual(curveOf(entry.trials.map(({ curve }) => curve ?? [])), {
    xs: [1, 3],
    ys: [5, 4],
  });
});

test("seeds are read at the steps of the longest curve", () => {
  const entry = config(
    2,
    {
      curve: [
        [1, 0],
        [3, 4],
      ],
    },
    {
      curve: [
        [1, 2],
        [2, 4],
        [4, 9],
      ],
    },
  );
  const band = { lows: [0, 2, 9], highs: [2, 4, 9] };
  assert.deepEqual(curveOf(entry.trials.map(({ curve }) => curve ?? [])), {
    xs: [1, 2, 4],
    ys: [1, 3, 9],
    band,
  });
});

test("sound trials rank above the others, and by score with the unscored last", () => {
  forSeeds((random) => {
    const mode = random.pick(["min", "max"] as const);
    const scores = [-1, 0, 2, 7, "nan", null] as const;
    const entries = random
      .list(20, (n) => trial(n, { state: random.pick(STATES), score: random.pick(scores) }))
      .map(trialEntry);
    const ranked = rank(entries, sweep([], { mode }));
    const sound = entries.filter(({ state }) => state === "done" || state === "running");
    const expected = (mode === "min" ? [-1, 0, 2, 7] : [7, 2, 0, -1])
      .flatMap((wanted) => sound.filter(({ score }) => score === wanted))
      .concat(sound.filter(({ score }) => typeof score !== "number"));
    assert.deepEqual(ranked.slice(0, sound.length), expected);
    assert.deepEqual(rank(entries.toReversed(), sweep([], { mode })), ranked);
    assert.equal(new Set(ranked).size, entries.length);
  });
});

test("the seeds of a pruned config are compared at the last step that all reached", () => {
  const seeds = [[5], [5.01, 1, -3], [5.02, 2], []].map((values, n) =>
    trial(n, {
      group: 0,
      state: "pruned",
      score: values.at(-1) ?? null,
      compared: values[0] === undefined ? undefined : [1, values[0]],
      metrics: values.length ? { loss: values.at(-1) ?? 0, epoch: values.length } : {},
    }),
  );
  const [entry] = configEntries(seeds, sweep([], { seeds: 4, metric: "loss" }));
  assert.deepEqual(
    [entry?.score, entry?.margin].map((figure) => Number(figure).toFixed(3)),
    ["5.010", "0.025"],
  );
  assert.deepEqual([entry?.step, entry?.metrics], [1, { loss: entry?.score, epoch: 1 }]);
});

test("a config says when its score lacks a seed, and ranks below the whole ones", () => {
  const scores = [9, 9, "nan", 1, 2, 3] as const;
  const trials = scores.map((score, n) =>
    trial(n, { group: Math.floor(n / 3), score, state: score === "nan" ? "diverged" : "done" }),
  );
  assert.deepEqual(
    rank(configEntries(trials, sweep([], { seeds: 3 })), sweep()).map(({ score, partial }) => [
      score,
      partial,
    ]),
    [
      [2, ""],
      [9, "2 of 3 seeds"],
    ],
  );
});

test("a config lists the texts that its seeds reported", () => {
  const seeds = ["a", "b", "a"].map((note, loss) => ({ metrics: { note, loss } }));
  assert.deepEqual(config(3, ...seeds).metrics, { note: "a, b", loss: 1 });
});

test("the front comes first, whatever its first objective", () => {
  const entries = [5, 3, 1].map((score, n) => trialEntry(trial(n, { score })));
  const several = sweep([], { front: [0, 2] });
  assert.deepEqual(
    rank(entries, several).map(({ key }) => key),
    ["t0", "t2", "t1"],
  );
  assert.deepEqual(
    entries.map((entry) => isBest(entry, several)),
    [true, false, true],
  );
});

test("in a comparison each sweep has its own configs, seeds and best", () => {
  const part = (name: string, seeds: number, best: number) => ({ ...sweep(), name, seeds, best });
  const compared = sweep([], { seeds: 2, parts: [part("a", 2, 1), part("b", 1, 1)] });
  const trials = [
    trial(0, { part: "a", score: 1 }),
    trial(1, { part: "a", score: 3, group: 0 }),
    trial(0, { part: "b", score: 4 }),
    trial(1, { part: "b", score: 5 }),
  ];
  assert.deepEqual(
    configEntries(trials, compared).map((one) => [
      one.name,
      one.state,
      one.score,
      isBest(one, compared),
    ]),
    [
      ["config 0 of a", "done", 2, true],
      ["config 0 of b", "done", 4, false],
      ["config 1 of b", "done", 5, true],
    ],
  );
});

test("a config that was inherited as its mean has no interval", () => {
  const seed = { score: 1, inherited: true };
  assert.equal(config(2, seed, seed).margin, null);
});
