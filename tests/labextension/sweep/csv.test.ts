import assert from "node:assert/strict";
import { test } from "node:test";
import { trialsCsv } from "../../../labextension/src/sweep/csv";
import { forSeeds, sweep, trial } from "../madeUp";

function read(csv: string): string[][] {
  const rows: string[][] = [[]];
  for (const [, quoted, bare = "", end] of csv.matchAll(
    /(?:"((?:[^"]|"")*)"|([^",\r\n]*))(,|\r\n)/gy,
  )) {
    rows.at(-1)?.push(quoted?.replaceAll('""', '"') ?? bare);
    if (end !== ",") rows.push([]);
  }
  return rows.slice(0, -1);
}

const exported = (x: string | number | boolean | null) =>
  read(trialsCsv(sweep(["x"]), [trial(0, { config: { x } })]))[1]?.[2];

test("trials are in the order of their numbers, unrounded, with every metric", () => {
  const trials = [
    trial(10, { config: { lr: 0.123456789012 }, metrics: { loss: "-inf" } }),
    trial(9, { state: "failed", metrics: { accuracy: 1e-12 }, error: "no" }),
  ];
  assert.equal(
    trialsCsv(sweep(["lr"]), trials),
    "trial,state,lr,loss,accuracy,reports,seconds,error\r\n" +
      "9,failed,,,1e-12,1,2,no\r\n" +
      "10,done,0.123456789012,-inf,,1,2,\r\n",
  );
});

test("with seeds, each trial names its config and its seed", () => {
  const rows = read(trialsCsv(sweep([], { seeds: 2 }), [trial(5, { group: 2 })]));
  assert.deepEqual(
    rows.map((row) => row.slice(0, 3)),
    [
      ["trial", "config", "seed"],
      ["5", "2", "1"],
    ],
  );
});

test("a text metric is guarded like any text, and a name that is taken gets a prefix", () => {
  const row = trial(0, { config: { lr: 1 }, metrics: { note: "=a,b", lr: 2, seconds: 3 } });
  assert.deepEqual(read(trialsCsv(sweep(["lr"]), [row])), [
    "trial state lr note metrics/lr seconds reports trial/seconds error".split(" "),
    ["0", "done", "1", "'=a,b", "2", "3", "1", "2", ""],
  ]);
});

test("settings that are not text are written as Python reads them", () => {
  assert.deepEqual([true, false, null, -1.5].map(exported), ["True", "False", "", "-1.5"]);
});

test("text that a spreadsheet would run gets a leading quote", () => {
  for (const text of ["=1+1", "+1", "-1", "@A1", "  =1", "\tx", "\rx"]) {
    assert.equal(exported(text), `'${text}`);
  }
});

test("a name is guarded too, and finds nothing of Object's", () => {
  const [header, row] = read(trialsCsv(sweep(["=x", "toString"]), [trial(0)]));
  assert.deepEqual([header?.[2], row?.[3]], ["'=x", ""]);
});

test("any other text is read back as it was", () => {
  forSeeds((random) => {
    const text = `a${random.list(10, () => random.pick([...'b,;"\r\n\t =é'])).join("")}`;
    assert.equal(exported(text), text);
  });
});
