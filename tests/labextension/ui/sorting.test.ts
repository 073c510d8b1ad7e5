import assert from "node:assert/strict";
import { test } from "node:test";
import { type SortKey, sortBy } from "../../../labextension/src/ui/sorting";
import { forSeeds } from "../madeUp";

test("numbers come before text, and missing values last in both directions", () => {
  const keys = [null, "worker-10", 10, undefined, "worker-2", -1, 9];
  const sorted = (descending: boolean) => sortBy(keys, (key) => key, descending);
  assert.deepEqual(sorted(false), [-1, 9, 10, "worker-2", "worker-10", null, undefined]);
  assert.deepEqual(sorted(true), [10, 9, -1, "worker-10", "worker-2", null, undefined]);
});

test("every row is kept, equal ones in their order, and the input is left alone", () => {
  forSeeds((random) => {
    const descending = random.pick([true, false]);
    const order: SortKey[] = descending
      ? [3, 0, -2, "b", "a", "", null]
      : [-2, 0, 3, "", "a", "b", null];
    const rows = Object.freeze(random.list(30, (place) => ({ place, key: random.pick(order) })));
    const expected = order.flatMap((wanted) => rows.filter(({ key }) => key === wanted));
    assert.deepEqual(
      sortBy(rows, ({ key }) => key, descending),
      expected,
    );
  });
});
