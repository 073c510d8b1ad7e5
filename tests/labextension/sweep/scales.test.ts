import assert from "node:assert/strict";
import { test } from "node:test";
import { ruler } from "../../../labextension/src/sweep/scales";

test("a trial with no value on an axis is apart from every value, at a label of its own", () => {
  for (const scale of ["linear", "log", "category"] as const) {
    const { place, labels } = ruler(scale, [1, undefined, 100]);
    assert.deepEqual([undefined, 1, 100].map(place), [0, 0.2, 1]);
    assert.deepEqual(labels[0], { place: 0, text: "unused" });
  }
  assert.equal(ruler("linear", [1, 100]).place(1), 0);
});
