"""A remote cell's outputs come in a local cell's order, and its status line splits none."""

import pytest


def outline(cell):
    """Without the status line, which a slow start leaves empty."""
    shown = [it for it in cell.outputs if "ipyray_status" not in it.get("metadata", {})]
    return [(it["type"], it.get("data", {}).get("text/plain")) for it in shown]


@pytest.mark.long
@pytest.mark.parametrize(
    "ending", ["plt.xlabel('x')", "plt.show(); plt.figure().gca(); 7", "1 / 0"]
)
def test_the_value_or_error_comes_before_the_open_figures(notebook, ending):
    notebook.run("import matplotlib.pyplot as plt")
    local = notebook.attempt(f"plt.plot([1, 2])\n{ending}")
    remote = notebook.attempt(f"%%remote\nplt.plot([1, 2])\n{ending}")
    assert local.outputs[-1]["type"] == "display_data"
    assert outline(remote) == outline(local)


@pytest.mark.parametrize(
    "work",
    [
        "print('Loading...', end='', flush=True); time.sleep(3.5); print(' done')",
        pytest.param(
            "from tqdm import tqdm\nfor _ in tqdm(range(50)): time.sleep(0.1)",
            marks=pytest.mark.long,
        ),
    ],
    ids=["print", "tqdm"],
)
def test_the_status_line_is_not_put_inside_a_line(notebook, work):
    notebook.run("%%remote\nimport time, tqdm")
    kinds = [output["type"] for output in notebook.run(f"%%remote\n{work}").outputs]
    first, last = kinds.index("stream"), len(kinds) - kinds[::-1].index("stream")
    assert last - first > 1
    assert set(kinds[first:last]) == {"stream"}
