from hypothesis import given, settings
from hypothesis import strategies as st

from ipyray_runtime.process_state import process
from ipyray_runtime.process_state.process import PACKAGES, STDLIB

members = st.lists(st.integers(0, 9), unique=True).map(tuple)


@settings(max_examples=300)
@given(members, members)
def test_an_edit_turns_the_old_list_into_the_new(old, new):
    assert process.PATH.patch(old, process.PATH.diff(old, new)) == new


def test_a_cells_edit_does_not_bring_the_workers_own_entries_to_the_notebook():
    worker = ("/worker", STDLIB, "", PACKAGES)
    edit = process.PATH.diff(worker, ("lib", *worker, "extra"))
    assert process.PATH.patch((STDLIB, "", PACKAGES), edit) == (
        "lib",
        STDLIB,
        "",
        PACKAGES,
        "extra",
    )
