"""The objects in a long container travel and are watched together, with the same results."""

import random
import sys

import pytest

from ipyray_runtime import shipping
from ipyray_runtime.shipping import groups, writer
from ipyray_runtime.shipping.changes import batches
from tests.runtime.shipping import test_round_trip, test_scenarios
from tests.runtime.shipping.trip import Notebook, carry, size

SETUP = """
import collections, dataclasses, datetime, threading, typing
import numpy as np
class Point:
    def __init__(self, n, held=None): self.n, self.held = n, held
@dataclasses.dataclass(slots=True)
class Slotted:
    n: int
    held: object = None
@dataclasses.dataclass(frozen=True)
class Key:
    n: int
class Pair(typing.NamedTuple):
    n: int
    held: object
class Reading:
    def __init__(self, source): self.source = source
    def __setstate__(self, state): vars(self).update(state, seen=state["source"].n)
class Packed:
    def __getstate__(self): return [[n] for n in self.numbers]
    def __setstate__(self, rows): self.numbers = [n for n, in rows]
N = 600
"""


@pytest.fixture
def always(monkeypatch):
    """Each container is grouped, and each object is in a batch."""
    monkeypatch.setattr(writer, "_LONG", 1)
    monkeypatch.setattr(writer, "is_flat", lambda _: False)
    monkeypatch.setattr(groups, "_FEWEST", 1)
    monkeypatch.setattr(batches, "BATCH_SIZE", 2)


@pytest.mark.parametrize("seed", range(30))
def test_random_graphs_take_random_changes(always, seed):
    test_round_trip.test_changes_in_place_reach_the_notebooks_own_objects(seed, carry)


@pytest.mark.parametrize(
    "cells",
    [
        pytest.param(*it.values, id=it.id, marks=[pytest.mark.long] * (it.id[:6] != "python"))
        for it in test_scenarios.scenarios()
    ],
)
def test_the_scenarios_come_out_the_same(always, cells):
    test_scenarios.test_where_a_line_runs_makes_no_difference(cells)


@pytest.mark.parametrize(
    "made",
    [
        "[Point(n, [n, {'a': (n, Point(n))}]) for n in range(N)]",
        "[Slotted(n, Slotted(-n)) for n in range(N)]",
        "{str(n): (n, [n]) for n in range(N)}",
        "[{'n': n, 'tags': ['a', 'b']} for n in range(N)]",
        "[Point(n) if n % 3 else None for n in range(N)] * 2",
    ],
)
def test_no_python_runs_for_each_object_of_a_cell_that_only_reads(made):
    notebook = Notebook(SETUP + f"N = 8000\nitems = {made}")
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(event))
    try:
        assert notebook.remote("len(items)") == len(notebook["items"])
    finally:
        sys.setprofile(None)
    assert len(calls) < 8000 and size(notebook.reply) < 1000


# In the notebook; on the worker; what must then hold.
CHANGES = """
items = [Pair(n, Point(n)) for n in range(N)]
items[7].held.n = -1; found = items[7]
type(found) is Pair and found.held is items[7].held and found.held.n == -1

items = [Point(n) for n in range(N)]; best = items[7]
items[7].n = -1; same = best is items[7]
same and best.n == -1

a = Point(0); items = [a] + [Point(n) for n in range(N)]
a.n = 5; items[0].held = 6
(a.n, a.held) == (5, 6)

items = [Point(n) for n in range(N)]; box = [items, items[9]]
box[1].n = 0; found = box[0][9].n
found == items[9].n == 0

items = []; items += [Point(n, items) for n in range(N)]
same = items[3].held is items
same

items = [Point(n) for n in range(N)]; items[1].held = items[2]
items[1].held.n = 0; n = items[2].n
n == items[2].n == 0

items = [Point(n) for n in range(N)]
items[0].n, items[0].held = None, 0
(items[0].n, items[0].held) == (None, 0)

items = [Point(n) for n in range(N)]
items[0].other = vars(items[0]).pop('held')
list(vars(items[0])) == ['n', 'other']

items = [[n] for n in range(N)]
items[4].append(items[5].pop())
items[4:6] == [[4, 5], []]

items = [{'a': n} for n in range(N)] + [{}]
items[-1]['b'] = items[-2].pop('a')
items[-2:] == [{}, {'b': N - 1}]

items = [Point(1) for n in range(N)]
items[8].n = True
items[8].n is True

items = [Point(n) for n in range(N)]
items[8].__class__ = Reading
type(items[8]) is Reading

items = [Slotted(n) for n in range(N)]
del items[8].held; items[9].n = 0
not hasattr(items[8], 'held') and items[9].n == 0

items = [Slotted(n) for n in range(N)]; del items[3].n
found = hasattr(items[3], 'n'); items[4].n = 0
not found and items[4].n == 0

items = [Point(n, np.zeros(2)) for n in range(N)]
items[5].held += 1
sum(it.held.sum() for it in items) == 2

items = [Point(n, enumerate('ab')) for n in range(N)]
next(items[5].held)
next(items[5].held) == (1, 'b')

items = [Key(n) for n in range(N)]; items.append(frozenset(items[:3]))
found = Key(1) in items[-1]
found

items = [Point(n) for n in range(N)]; items.append(Reading(items[4]))
seen = items[-1].seen
seen == 4

items = [Point(n) for n in range(N)]; Point.first = items[0]
same = type(items[1]).first is items[0]
same

items = [{Key(n): n} for n in range(N)] + [{'a': 1}] * 2
found = items[7][Key(7)]
found == 7

packed = Packed(); packed.numbers = list(range(N))
packed.numbers[3] = 0
packed.numbers[:5] == [0, 1, 2, 0, 4]

items = [Point(n) for n in range(N)]
made = [Point(0, it) for it in items]
all(a.held is b for a, b in zip(made, items))

items = [Point(n) for n in range(N)]
for it in items: it.held = [it.n]
[it.held for it in items] == [[n] for n in range(N)]

pass
made = [Point(n) for n in range(N)]; made[5].held = threading.Lock()
made[5].held is None and made[6].n == 6

import os, sys; items = [Point(n, os.environ) for n in range(N)] + [sys.stdout]
same = items[0].held is os.environ
same
"""


@pytest.mark.parametrize("lines", CHANGES.strip().split("\n\n"))
def test_a_change_to_one_of_many(lines):
    made, change, check = lines.splitlines()
    notebook = Notebook(SETUP + made)
    notebook.remote(change)
    assert notebook.local(check)


def test_one_changed_object_of_many_returns_alone():
    notebook = Notebook(SETUP + "items = [Point(n) for n in range(20_000)]")
    notebook.remote("items[12_345].n = 0")
    assert notebook["items"][12_345].n == 0 and size(notebook.reply) < 1000


def test_a_part_that_cannot_travel_is_named():
    notebook = Notebook(
        SETUP + "items = [Point(n) for n in range(N)]; items[77].held = threading.Lock()"
    )
    with pytest.raises(Exception, match=r"`items\[77\].held` cannot travel"):
        notebook.remote("len(items)")


def test_equal_containers_give_equal_bytes():
    def pieces():
        junk = [[] for _ in range(random.randrange(1000))]  # for other addresses
        notebook = Notebook(
            "a = [[n] for n in range(9)]; b = [[n, a[n % 9], {(n,): 1}] for n in range(900)]"
        )
        del junk
        return [bytes(it.data) for it in shipping.pack(["a", "b"], notebook.names).payload]

    assert pieces() == pieces()
