import assert from "node:assert/strict";
import { test } from "node:test";
import { keepPlaces } from "../../../labextension/src/ui/steady";

const name = (row: string) => row.charAt(0);

test("rows keep their places and take their news", () => {
  const { rows, gone } = keepPlaces(["a1", "b1", "c1"], ["c2", "a2", "b2"], name);
  assert.deepEqual(rows, ["a2", "b2", "c2"]);
  assert.equal(gone.size, 0);
});

test("a row that has gone leaves a gap, and a new one comes last", () => {
  const { rows, gone } = keepPlaces(["a1", "b1", "c1"], ["d2", "c2", "b2"], name);
  assert.deepEqual(rows, ["a1", "b2", "c2", "d2"]);
  assert.deepEqual([...gone], ["a"]);
});

test("a row that comes back fills its gap", () => {
  const without = keepPlaces(["a1", "b1"], ["b2"], name);
  const { rows, gone } = keepPlaces(without.rows, ["b3", "a3"], name);
  assert.deepEqual(rows, ["a3", "b3"]);
  assert.equal(gone.size, 0);
});
