"""Random object graphs take random changes, locally and on a worker, and must end up alike."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_st

from ipyray_runtime.shipping import dumps, loads
from tests.runtime.shipping.trip import Notebook, carry

SETUP = """
import collections
import numpy as np
class Thing: pass
class Slotted: __slots__ = ("a", "b")
class Stateful:
    def __getstate__(self): return [list(pair) for pair in vars(self).items()]
    def __setstate__(self, state): vars(self).update(state)
def make(kind, seed):
    return [
        list, dict, collections.deque, collections.OrderedDict, Thing, Slotted, Stateful,
        lambda: np.arange(12.0).reshape(3, 4), lambda: np.arange(16000.0).reshape(100, 160),
        lambda: np.array([None, None]), lambda: (seed,), lambda: bytearray(3),
    ][kind]()
def put(target, key, value):
    if isinstance(target, (list, collections.deque)): target.append(value)
    elif isinstance(target, dict): target[key] = value
    elif isinstance(target, bytearray): target.append(ord(key))
    elif isinstance(target, np.ndarray) and target.dtype == object: target[0] = [value]
    elif isinstance(target, np.ndarray): target += ord(key)
    elif not isinstance(target, tuple): setattr(target, key, value)
def take(source, key):
    if isinstance(source, np.ndarray) and source.dtype != object:
        return source[::-2].T if key == "a" else source[len(source) // 2 :]
    if isinstance(source, (list, collections.deque)) and source: return source.pop()
    if isinstance(source, dict): return source.pop(key, (source,))
    return getattr(source, key, (source,))
"""
NAMES = [f"v{n}" for n in range(5)]


def statement(rng):
    a, b = rng.choices(NAMES, k=2)
    key = repr(rng.choice("ab"))
    made = f"{a} = make({rng.randrange(12)}, {b})"
    return rng.choice(
        [made, f"{a} = {b}", *[f"put({a}, {key}, {b})", f"{a} = take({b}, {key})"] * 3]
    )


def outline(value, seen):
    """A value's structure, with the identity of each mutable part."""
    if isinstance(value, tuple):
        return tuple(outline(item, seen) for item in value)
    if value is None or isinstance(value, int | str):
        return value
    if id(value) in seen:
        return seen[id(value)][0]
    seen[id(value)] = (f"#{len(seen)}", value)
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.shape, value.tobytes()
    if isinstance(value, dict):
        parts = value.items()
    elif hasattr(value, "__iter__"):
        parts = value
    else:
        parts = [getattr(value, key, None) for key in "ab"]
    return type(value).__name__, [outline(part, seen) for part in parts]


@pytest.mark.parametrize("seed", range(60))
def test_changes_in_place_reach_the_notebooks_own_objects(seed, deliver):
    rng = random.Random(seed)
    start = SETUP + "\n".join(f"{name} = make({rng.randrange(12)}, 0)" for name in NAMES)
    local, mixed = Notebook(start), Notebook(start, deliver)
    history = {id(local): [], id(mixed): []}
    for _ in range(10):
        cell = "\n".join(statement(rng) for _ in range(rng.randint(1, 5)))
        local.local(cell)
        mixed.remote(cell) if rng.random() < 0.8 else mixed.local(cell)
        for notebook in (local, mixed):  # earlier values stand for what the cell never saw
            history[id(notebook)] += [notebook[name] for name in NAMES]
        assert outline(history[id(mixed)], {}) == outline(history[id(local)], {}), cell
        assert mixed.notes == []


scalars = st.none() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
values = st.recursive(
    scalars | st.frozensets(scalars) | st.sets(scalars) | st.decimals(allow_nan=False),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(scalars, inner),
    max_leaves=12,
)
seeded = settings(max_examples=50)


@seeded
@given(values)
def test_a_value_comes_back_equal(value):
    found = loads(carry(dumps(value, {}, label="value")), {})
    assert (type(found), found) == (type(value), value)


@seeded
@given(st.data(), numpy_st.arrays(numpy_st.nested_dtypes(max_leaves=3), numpy_st.array_shapes()))
def test_a_view_of_any_array_comes_back_equal_and_writable(data, array):
    view = np.asarray(array[data.draw(numpy_st.basic_indices(array.shape))]).T
    found = loads(carry(dumps(view, {}, label="view")), {})
    assert (found.dtype, found.shape, found.tobytes()) == (view.dtype, view.shape, view.tobytes())
    assert found.flags.writeable
