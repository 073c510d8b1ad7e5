"""What can be done with a Ref and with an actor's handle, short of a remote cell."""

import pytest


def test_a_ref_shows_its_value_and_works_on_the_cluster(notebook):
    notebook.run("""%%remote --keep frame,rows
import pandas as pd
frame = pd.DataFrame({"a": range(200_000), "name": 0.5})
rows = []""")
    title, *preview = notebook.run("frame").result.splitlines()
    assert "DataFrame, shape (200000, 2), 3.2 MB" in title
    assert preview[0].split() == ["a", "name"] and len(preview) < 16
    assert notebook.run("[rows]").result.count("\n") == 0
    found = "[len(frame), frame.head(n=2).a.tolist(), int(frame['a'].sum()), frame.iloc[3].a]"
    assert notebook.value(found) == [200_000, [0, 1], 19_999_900_000, 3]
    assert notebook.value("[frame.name, frame.shape, bool(rows)]") == ["frame", [200_000, 2], True]
    notebook.run("rows.append(7)")
    assert "length 1" in notebook.run("rows").result and notebook.value("rows.get()") == [7]
    notebook.fails("frame['b']", "KeyError")
    notebook.fails("frame.missing", "AttributeError")
    notebook.fails("list(frame)", "TypeError")

    assert notebook.run("%%remote --keep frame\nframe = frame + 1").stdout == ""
    assert notebook.run("%%remote\nrows = rows + [8]").stdout == ""
    assert "Add `--keep frame`" in notebook.run("%%remote\nframe = frame + 1").stdout
    assert notebook.value("type(frame).__name__") == "DataFrame"


@pytest.mark.long
def test_an_actors_handle_passes_on_len_and_indexing(notebook):
    notebook.run("%%actor table\n{}")
    assert notebook.value("[len(table), bool(table)]") == [0, True]
    notebook.run("table['a'] = 5")
    assert notebook.run("%remote len(table), table['a']").result == "(1, 5)"
    notebook.fails("table['b']", "KeyError")
    notebook.fails("list(table)", "TypeError")
    notebook.run("%%actor pair --replicas 2\n[4, 5, 6]")
    assert notebook.value("[len(pair), len(pair[0]), [one[1] for one in pair]]") == [2, 3, [5, 5]]
