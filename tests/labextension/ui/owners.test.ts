import assert from "node:assert/strict";
import { test } from "node:test";
import { notebookNames } from "../../../labextension/src/ui/owners";

test("a notebook is named by as much of its path as tells it from the others", () => {
  const paths = ["/a/x/fit.ipynb", "/b/x/fit.ipynb", "/a/plot.ipynb", "/a/plot.ipynb", "fit.ipynb"];
  const rows = paths.map((notebook) => ({ owner: { notebook, cell_id: "", cell_number: 1 } }));
  assert.deepEqual(
    [...notebookNames([...rows, { owner: null }]).values()],
    ["a/x/fit.ipynb", "b/x/fit.ipynb", "plot.ipynb", "fit.ipynb"],
  );
});
