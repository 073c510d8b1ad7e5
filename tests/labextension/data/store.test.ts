import assert from "node:assert/strict";
import { test } from "node:test";
import type { Changes } from "../../../labextension/src/data/rows";
import { Store } from "../../../labextension/src/data/store";
import { forSeeds } from "../madeUp";

function page(tables: Changes["tables"], reset = false): Changes {
  return { cursor: "", reset, now: 0, tables };
}

function watched() {
  const store = new Store();
  const heard: string[][] = [];
  const unsubscribe = store.subscribe((changed) => heard.push([...changed]));
  const answer = (tables: Changes["tables"]) => {
    store.apply(page(tables), ["jobs", "nodes"]);
    store.commit();
  };
  return { store, heard, answer, unsubscribe };
}

const ONE_JOB = { jobs: { put: { a: { id: "a" } }, drop: [] } };

test("a table is unknown until its answer is whole, and then may be empty", () => {
  const store = new Store();
  store.apply(page(ONE_JOB), ["jobs", "nodes"]);
  assert.equal(store.rows("jobs"), undefined);
  store.commit();
  assert.deepEqual([store.rows("jobs"), store.rows("nodes")], [[{ id: "a" }], []]);
});

test("only a table that changed is announced, and gets a new list", () => {
  const { store, heard, answer } = watched();
  answer({});
  const nodes = store.rows("nodes");
  answer(ONE_JOB);
  answer({});
  assert.deepEqual(heard, [["jobs", "nodes"], ["jobs"]]);
  assert.equal(store.rows("nodes"), nodes);
});

test("a problem keeps the rows, and the next answer clears it", () => {
  const { store, heard, answer } = watched();
  answer(ONE_JOB);
  store.fail({ kind: "lost", message: "" });
  assert.deepEqual([store.problem?.kind, store.rows("jobs")?.length], ["lost", 1]);
  answer({});
  assert.deepEqual([store.problem, heard.slice(1)], [null, [["problem"], ["problem"]]]);
});

test("a forgotten table starts again from nothing", () => {
  const { store, answer } = watched();
  answer(ONE_JOB);
  store.forget("jobs");
  assert.equal(store.rows("jobs"), undefined);
  answer({});
  assert.deepEqual(store.rows("jobs"), []);
});

test("a listener that has left hears nothing", () => {
  const { heard, answer, unsubscribe } = watched();
  unsubscribe();
  answer(ONE_JOB);
  assert.deepEqual(heard, []);
});

test("the time is the cluster's, whatever the browser's clock says", ({ mock }) => {
  mock.timers.enable({ apis: ["Date"], now: 9_000_000 });
  const store = new Store();
  store.apply({ ...page({}), now: 100 }, []);
  mock.timers.tick(5000);
  assert.equal(store.now(), 105);
});

test("any run of puts, drops and resets leaves the gateway's rows", () => {
  forSeeds((random) => {
    const store = new Store();
    const key = () => random.pick([..."abcd", "constructor"]);
    let rows: { id: string; step: number }[] = [];
    for (let step = 0; step < 12; step++) {
      const reset = random.below(5) === 0;
      const put = Object.fromEntries(random.list(3, key).map((id) => [id, { id, step }]));
      const drop = random.list(2, key);
      const stays = ({ id }: { id: string }) =>
        !reset && ![...drop, ...Object.keys(put)].includes(id);
      rows = [...rows.filter(stays), ...Object.values(put)];
      store.apply(page({ jobs: { put, drop } }, reset), ["jobs"]);
      store.commit();
      assert.deepEqual(new Set(store.rows("jobs")), new Set(rows));
    }
  });
});
