import assert from "node:assert/strict";
import { test } from "node:test";
import { Lookup } from "../../../labextension/src/sweep/lookup";
import { trial } from "../madeUp";

function lookupOf(ask: (trials: number[]) => Promise<number[]>) {
  let answered = () => {};
  const lookup = new Lookup(ask, () => answered());
  const answer = () =>
    new Promise<void>((resolve) => {
      answered = resolve;
    });
  return { lookup, answer };
}

test("what is read is fetched once, in as many requests as the answers need", async () => {
  const asked: number[][] = [];
  const { lookup, answer } = lookupOf(async (trials) => {
    asked.push(trials);
    return trials.slice(0, 2).map((number) => 10 * number + asked.length);
  });
  const read = (...trials: ReturnType<typeof trial>[]) => trials.map((one) => lookup.get(one));
  assert.deepEqual(read(trial(1), trial(2), trial(3)), [undefined, undefined, undefined]);
  await answer();
  // The old value stays until the new one has come.
  assert.deepEqual(read(trial(1), trial(2, { reports: 2 }), trial(3)), [11, 21, 32]);
  await answer();
  assert.deepEqual(read(trial(2, { reports: 2 })), [23]);
  assert.deepEqual(asked, [[1, 2, 3], [3], [2]]);
});
