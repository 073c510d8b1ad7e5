import json
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ipyray.widgets import SavedSweep, wire
from ipyray.widgets.sources import SavedTables
from ipyray_runtime.errors import ClusterLost, ErrorCode, IpyrayError
from tests.end_to_end.browser import made_up

_tables = st.dictionaries(
    st.text(max_size=3),
    st.fixed_dictionaries(
        {
            "put": st.dictionaries(st.text(max_size=3), st.fixed_dictionaries({"a": st.text()})),
            "drop": st.lists(st.text(max_size=3), max_size=2),
        }
    ),
    max_size=3,
)


@settings(max_examples=40)
@given(_tables, st.booleans())
def test_pages_add_up_to_the_answer(tables, reset):
    with mock.patch.object(wire, "PAGE_BYTES", 30):
        lines = list(wire.pages({"cursor": "c", "reset": reset, "now": 1.5, "tables": tables}))

    assert not any("\n" in line for line in lines)
    pages = [json.loads(line) for line in lines]
    assert [page["reset"] for page in pages] == [reset] + [False] * (len(pages) - 1)
    for name, table in tables.items():
        parts = [page["tables"][name] for page in pages if name in page["tables"]]
        assert {key: row for part in parts for key, row in part["put"].items()} == table["put"]
        assert [key for part in parts for key in part["drop"]] == table["drop"]


def test_a_large_answer_comes_in_small_pages():
    rows = {str(number): {"text": "x" * 1000} for number in range(1000)}
    changes = {"cursor": "", "reset": True, "now": 0, "tables": {"t": {"put": rows, "drop": []}}}

    assert max(map(len, wire.pages(changes))) < wire.PAGE_BYTES + 2000


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("cluster.prepare_stop", {"force": True, "notebook": ""}),
        (["job.cancel"], {"job": "a"}),
        ("job.cancel", None),
        ("job.cancel", {"job": "a", "_timeout": 1e9}),
        ("sweep.add", {"sweep": "a", "count": 1.5}),
    ],
)
def test_a_page_can_press_only_buttons(name, arguments):
    client = mock.Mock()
    with pytest.raises(IpyrayError, match=r"no button|takes"):
        wire.press(client, name, arguments)
    client.act.assert_not_called()


def test_a_loss_is_one_sentence():
    error = ClusterLost("cluster `a` was lost\n  because  its supervisor died")
    assert wire.problem_of(error) == {"kind": "lost", "message": "Cluster `a` was lost."}


def test_a_problem_carries_the_code_of_its_error():
    error = IpyrayError("in any words")._with_code(ErrorCode.OTHERS_HAVE_WORK)
    assert json.loads(json.dumps(wire.problem_of(error))) == {
        "kind": "refused",
        "message": "In any words.",
        "code": "others_have_work",
    }


@pytest.mark.parametrize("request_id", [7, ["a"], "a" * 65, "\ud800"])
def test_a_press_with_a_bad_id_is_refused(request_id):
    client = mock.Mock()
    with pytest.raises(IpyrayError, match="id is up to 64"):
        wire.press(client, "job.cancel", {"job": "a"}, request_id)
    client.act.assert_not_called()


def test_a_large_answer_has_only_the_curves_that_are_drawn_first():
    trials = [made_up.trial(n, "done" if n else "running", 3, score=n) for n in range(1000)]
    changes = SavedTables(SavedSweep(made_up.sweep(trials), trials)).changes([])
    tables = [json.loads(page)["tables"] for page in wire.pages(changes)]
    rows = [row for page in tables for row in page["trials/sweep"]["put"].values()]

    assert len(rows) == 1000
    assert [row["number"] for row in rows if "curve" in row] == [*range(51), *range(950, 1000)]


@pytest.mark.parametrize("trials", [0, ["0"], [True], [[0]]])
def test_a_list_must_hold_what_its_action_declares(trials):
    with pytest.raises(IpyrayError, match="takes"):
        wire.press(None, "trial.curves", {"sweep": "s", "trials": trials, "metric": "loss"})
