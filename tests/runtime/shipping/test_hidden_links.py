"""Links between objects that neither a cell's names nor a pickle show."""

import pytest

from ipyray_runtime.errors import NotSerializable
from ipyray_runtime.shipping import analyse
from ipyray_runtime.shipping.analysis.embedded import tables_in
from tests.runtime.shipping.trip import Notebook


def test_subclasses_travel_in_their_order_when_code_lists_them():
    notebook = Notebook("""import json
class Step: pass
class Scale(Step): factor = lambda self: rate
class Shift(Step): pass
class Half(Scale): pass
class Mine(json.JSONEncoder): pass
rate = 3
def names(base): return [(it.__name__, names(it)) for it in base.__subclasses__()]""")
    assert notebook.remote("Shift, names(Step)")[1] == notebook.local("names(Step)")
    assert notebook.remote("Step.__subclasses__()[0]().factor()") == 3
    notebook.remote("json.JSONEncoder.__subclasses__(); None")
    assert any("Mine" in repr(it) for it in notebook.loaded._tracker.nodes)
    notebook.remote("Step.__name__")
    assert "Scale" not in repr(notebook.loaded._tracker.nodes)


def test_a_weak_proxy_stays_one():
    notebook = Notebook("""import weakref
class Node: pass
root = Node(); root.n = 0; root.me = weakref.proxy(root); dead = weakref.proxy(Node())""")
    notebook.remote("root.me.n += 1; again = weakref.proxy(root); gone = dead")
    assert notebook.local("root.n, type(again) is weakref.ProxyType") == (1, True)
    assert notebook.local("again is root.me and type(gone) is weakref.ProxyType")
    with pytest.raises(ReferenceError):
        notebook.remote("dead.n")


def test_only_the_cache_that_a_cell_clears_is_cleared():
    notebook = Notebook("""import functools
rate = 2
toll, fare = functools.cache(lambda: rate), functools.cache(lambda: rate)
toll(), fare()""")
    notebook.remote("rate = 5; toll.cache_clear(); fare()")
    assert notebook.local("toll(), fare(), 'cache_clear' in vars(toll)") == (5, 2, False)


def test_an_index_stays_shared_unless_the_cell_replaces_it():
    notebook = Notebook("""import pandas as pd
index = pd.MultiIndex.from_tuples([("a", 1), ("b", 2)])
pop = pd.Series([1, 2], index=index); frame = pd.DataFrame({"x": [1, 2]}, index=index)
twin = pd.Series([1, 2], index=index); twin.index = pop.index = frame.index = index""")
    notebook.remote("pop.index.names = ['state', 'year']; frame['y'] = 3")
    assert notebook.local("pop.index is index is frame.index and index.names") == ["state", "year"]
    notebook.remote("twin.index = twin.index.rename(['u', 'v'])")
    assert notebook.local("index.names, twin.index.names") == (["state", "year"], ["u", "v"])


def test_a_map_or_archive_whose_file_was_replaced_does_not_read_the_new_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    notebook = Notebook("""import numpy as np, os
np.save("v.npy", np.full(4, 3.0)); np.savez("v.npz", a=1)
old, archive = np.load("v.npy", mmap_mode="r+"), np.load("v.npz")
np.save("w.npy", np.full(4, 100.0)); os.replace("w.npy", "v.npy")
np.savez("w.npz", a=2); os.replace("w.npz", "v.npz")
new = np.load("v.npy", mmap_mode="r")""")
    assert notebook.remote("old[0] = 4; float(old.sum()), float(new.sum())") == (13, 400)
    assert notebook.local("old.sum(), new.sum()") == (13, 400)
    with pytest.raises(NotSerializable, match="has been replaced"):
        notebook.remote("archive['a']")


@pytest.mark.parametrize(
    ("sql", "tables"),
    [
        ("select a from df", {"df"}),
        ('SELECT * FROM a x, "b" AS y,\n c JOIN d USING (k)', {"a", "b", "c", "d", "k"}),
        ("with t as (from one) select n from t -- from old", {"one", "t"}),
        ("summarize sales", {"sales"}),
    ],
)
def test_the_tables_of_a_query(sql, tables):
    assert tables_in(sql) == tables


def test_a_query_sends_its_tables_from_a_constant_a_variable_or_a_function():
    notebook = Notebook("""import threading
class Engine:
    def sql(self, text): pass
engine, a, b, n, c = Engine(), 1, 2, 3, threading.Lock()
query = "select n from b join c"
def ask(): return engine.sql(f"select {1} from a")""")
    for cell, sent in [("engine.sql('from a')", "a"), ("engine.sql(query)", "b"), ("ask()", "a")]:
        notebook.remote(cell)
        assert notebook.worker.keys() & set("abcn") == {sent}
    assert not analyse("cursor.fetch('select n from a')").mentions
    assert analyse("pl.SQLContext(register_globals=True).execute('from a')").mentions == {"a"}
    assert analyse("frame.query(expr='n > @a')").mentions == {"a"}


def test_a_slot_that_two_classes_declare_is_patched():
    notebook = Notebook("""class Base: __slots__ = ("rows",)
class Table(Base): __slots__ = ("rows",)
table = Table(); table.rows = 1""")
    notebook.remote("table.rows = 2")
    assert notebook["table"].rows == 2
