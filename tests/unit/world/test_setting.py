from hypothesis import given, settings
from hypothesis import strategies as st

from ipyray_runtime.world import process
from ipyray_runtime.world.process import PACKAGES, STDLIB

members = st.lists(st.integers(0, 9), unique=True).map(tuple)


@settings(derandomize=True, max_examples=300)
@given(members, members)
def test_an_edit_to_a_list_keeps_exactly_the_new_members(old, new):
    patched = process.PATH.patch(old, process.PATH.diff(old, new))
    assert sorted(patched) == sorted(new)


@settings(derandomize=True, max_examples=300)
@given(
    members, st.lists(st.integers(0, 14), unique=True), st.lists(st.integers(20, 24), unique=True)
)
def test_putting_members_in_front_and_behind_is_reproduced(old, front, back):
    new = tuple(dict.fromkeys((*front, *old, *back)))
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
