"""What comes back: variables, patches, kept values, actors' cells and background jobs."""

import linecache
import traceback

import cloudpickle
import pytest

from ipyray_runtime import shipping
from ipyray_runtime.errors import NotSerializable
from tests.runtime.shipping.trip import Notebook, Ref, carry, size


def test_unchanged_inputs_do_not_return():
    notebook = Notebook(
        "import torch, pandas as pd, numpy as np\nnet = torch.nn.Linear(300, 300)\n"
        "words = set(map(str, range(100))); df = pd.DataFrame({'a': np.arange(99999), 's': 'x'})"
    )
    notebook.remote("alias = net; net(torch.ones(300)), sorted(words), df.describe(); None")
    assert size(notebook.reply) < 500
    assert notebook["alias"] is notebook["net"]
    assert notebook.loaded.changed_in_place() == set()


def test_a_new_column_returns_without_the_old_ones():
    notebook = Notebook("import pandas as pd, numpy as np\ndf = pd.DataFrame(np.ones((50000, 10)))")
    notebook.remote("df['new'] = 2.0")
    assert size(notebook.reply) < 50000 * 8 + 5000
    assert notebook["df"].sum().sum() == 50000 * 12


def test_what_cannot_return_is_left_behind_and_the_rest_returns():
    notebook = Notebook("import threading, os\nlocks = []; counts = []")
    shown = notebook.remote(
        "lock = threading.Lock(); locks.append(lock); counts.append(1); n = 2\n"
        "with open(os.devnull) as closed: pass\nlock"
    )
    assert (notebook["locks"], notebook["counts"], notebook["n"]) == ([], [1], 2)
    assert (notebook["closed"].closed, notebook["closed"].mode) == (True, "r")
    assert repr(shown) == repr(notebook.worker["lock"])
    subjects = [note.partition(" was left behind")[0] for note in notebook.notes]
    assert subjects == ["`lock`", "The result", "The change to `locks`"]


def test_an_object_that_cannot_be_patched_is_rebound_with_a_note():
    notebook = Notebook("pairs = enumerate('abc'); box = {'pairs': (pairs,)}")
    notebook.remote("next(pairs), box; None")
    assert notebook["box"]["pairs"][0] is notebook["pairs"]
    assert next(notebook["pairs"]) == (1, "b")
    assert "`pairs` cannot be updated in place" in notebook.notes[0]


def test_a_reply_that_cannot_be_loaded_changes_nothing():
    notebook = Notebook("log = []; old = 1\nclass Bad:\n def __reduce__(self): return int, ('x',)")
    with pytest.raises(NotSerializable, match="`bad` could not be loaded: ValueError"):
        notebook.remote("log.append(1); del old; fine = 1; bad = Bad()")
    assert (notebook["log"], notebook["old"], "fine" in notebook.names) == ([], 1, False)


def test_a_placeholder_in_an_objects_state_does_not_replace_the_real_thing():
    notebook = Notebook(
        "import threading\nclass Client:\n"
        " def __getstate__(self): return {**vars(self), 'lock': None}\n"
        "client = Client(); client.lock = lock = threading.Lock(); client.calls = 0"
    )
    notebook.remote("client.calls += 1")
    assert vars(notebook["client"]) == {"lock": notebook["lock"], "calls": 1}


def test_a_patched_figure_keeps_its_canvas():
    notebook = Notebook("from matplotlib.figure import Figure\nfigure = Figure()")
    canvas = notebook["figure"].canvas
    notebook.remote("figure.set_label('new')")
    assert (notebook["figure"].get_label(), notebook["figure"].canvas) == ("new", canvas)


def test_backward_through_a_graph_that_stayed_behind_is_an_error():
    notebook = Notebook(
        "import torch\nw = torch.ones(2, requires_grad=True); saved = (w * w).sum()"
    )
    notebook.remote("loss = (w * 2).sum(); w.data += 1")
    with pytest.raises(NotSerializable, match="in the same cell"):
        notebook["loss"].backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        notebook["saved"].backward()


def test_a_mapped_file_is_shared_and_not_sent(tmp_path):
    notebook = Notebook(f"import numpy as np\npath = {str(tmp_path / 'data')!r}")
    notebook.remote("data = np.memmap(path, float, 'w+', shape=100000); tail = data[-2:]")
    notebook.remote("tail[0] = 3; tail.flush()")
    assert notebook.sent < 2000
    assert notebook.local("np.fromfile(path)[-2], data[-2]") == (3, 3)


def test_only_limits_variables_and_patches():
    notebook = Notebook("import numpy as np\na = [np.zeros(2)]; b = [np.zeros(2)]")
    notebook.remote(
        "a[0][0] = b[0][0] = 1; a.append(1); b.append(1); c = d = 1", only=["a", "c", "e"]
    )
    assert notebook.local("a[0][0], len(a), b[0][0], len(b), c") == (1, 2, 0, 1, 1)
    assert "d" not in notebook.names
    assert "`e`" in notebook.notes[0]


def test_without_variables_the_value_returns_whole():
    notebook = Notebook("class Box: pass\nbox = Box(); box.n = 0")
    found = notebook.remote("box.n = 1; other = 2; box", variables=False, track=False)
    assert (type(found), found.n, notebook["box"].n) == (notebook["Box"], 1, 0)
    assert "other" not in notebook.names


def test_a_warm_worker_has_no_stale_class():
    notebook = Notebook("class A: n = 1; old = 1")
    notebook.remote("A.n = 5; A.extra = 1", variables=False)
    notebook.local("del A.old")
    assert notebook.remote("A.n, hasattr(A, 'extra'), hasattr(A, 'old')") == (1, False, False)


def test_an_actor_keeps_its_names_and_the_classes_of_its_instances():
    notebook = Notebook("class A:\n made = 0\n def f(self): return 1\nrate = 1; log = []")
    notebook.remote("a = A(); A.made += 1; log.append(rate)", variables=False)
    own = {"a", *notebook.loaded.changed_in_place()}
    assert own == {"a", "A", "log"}
    notebook.local("A.f = lambda self: 2; rate = 5")
    options = {"fresh": False, "protected": own}
    found = notebook.remote(
        "isinstance(a, A), a.f(), A.made, log, rate", variables=False, **options
    )
    assert found == (True, 2, 1, [1], 5)
    notebook.remote("pass", only=["a", "log"], **options)
    assert (type(notebook["a"]), notebook["log"]) == (notebook["A"], [1])


def test_instances_move_to_classes_that_were_defined_again():
    notebook = Notebook("class A: pass\nclass S: __slots__ = ()\nstate = {'k': [A(), S()]}")
    notebook.local("class A: new = True\nclass S: __slots__ = ('x',)")
    assert shipping.rebind_instances(notebook["state"], notebook.names) == ["S"]
    assert notebook["state"]["k"][0].new


def test_a_kept_value_never_passes_through_the_kernel():
    notebook = Notebook("import numpy as np")
    notebook.remote("big = np.ones(100000); n = 5", keep=["big", "n"])
    ref = notebook["big"]
    assert (ref.name, ref.type_name, ref.size > 800000) == ("big", "numpy.ndarray", True)
    notebook.remote("box = [big]; big[0] = 3; five = 5; total = big.sum() + n")
    assert notebook.sent + size(notebook.reply) < 2000
    assert (notebook["box"][0]._key, notebook["five"], notebook["total"]) == (ref._key, 5, 100007)
    assert shipping.loads(carry(notebook.store[ref._key]), {})[0] == 3
    notebook.remote("box[0][0] = 9", variables=False)
    assert notebook.remote("big[0]") == 3


def test_what_is_made_from_a_kept_value_is_usable():
    notebook = Notebook("import numpy as np")
    notebook.remote("big = np.ones((300, 300)); table = {'k': 1}", keep=["big", "table"])
    notebook.remote("head = big[0, :2]; turned = big.T; find = table.get")
    assert (list(notebook["head"]), notebook["turned"].shape) == ([1, 1], (300, 300))
    assert "`find` is built on a kept value" in notebook.notes[0]
    assert notebook.remote("find('k')") == 1


def test_a_new_value_over_max_fetch_is_kept():
    notebook = Notebook("import numpy as np\ngiven = np.ones(100000)")
    shown = notebook.remote("view = given[1:]; big = given * 2; alias = big; big", max_fetch=500000)
    assert shown is notebook["big"] is notebook["alias"]
    assert isinstance(shown, Ref) and notebook["view"].base is notebook["given"]
    assert len(notebook.store) == len(notebook.notes) == 1


def test_a_kept_instance_sees_the_notebooks_present_globals():
    notebook = Notebook("rate = 1\nclass Meter:\n def cost(self): return rate")
    notebook.remote("meter = Meter()", keep=["meter"])
    notebook.local("rate = 2")
    assert notebook.remote("meter.cost()") == 2


def test_a_job_can_be_pulled_in_place_or_by_a_new_kernel():
    notebook = Notebook("import numpy as np\ngrid = np.zeros(50000); box = [grid]; same = [1]")
    reply = notebook.send("grid[0] = same[0]; new = grid[:2]; 'done'", detached=True)
    later = {}
    job = shipping.Detached(reply, later, Ref)
    assert (job.value, later) == ("done", {})
    assert sorted(job.open().apply().bound) == ["grid", "new"]
    later["new"][1] = 7
    assert list(later["grid"][:2]) == [1, 7]
    shipping.Detached(reply, notebook.names, Ref).open(notebook.inputs).apply()
    assert list(notebook["box"][0][:2]) == [1, 0]
    assert notebook["new"].base is notebook["grid"]


def test_a_stored_value_opens_with_or_without_its_class():
    source = "class Model:\n def predict(self): return scale * offset"
    first = Notebook(f"{source}\nscale = 2; offset = 3; model = Model()")
    payload = shipping.dumps(first["model"], first.names, label="model")
    bare = Notebook("scale = 10")
    assert shipping.loads(carry(payload), bare.names).predict() == 30
    assert "offset" not in bare.names
    again, edited = Notebook(source), Notebook(source.replace("*", "+"))
    assert type(shipping.loads(carry(payload), again.names)) is again["Model"]
    assert shipping.loads(carry(payload), edited.names).predict() == 6


def test_a_stored_value_lists_its_kept_values_and_has_a_version():
    payload = shipping.dumps({"x": Ref("k", "", "", 0)}, {}, label="value")
    assert shipping.kept_keys(payload) == {"k"}
    inner = {"k": carry(shipping.dumps([1], {}, label="inner"))}
    assert shipping.loads(carry(payload), {}, kept=inner) == {"x": [1]}
    header = bytearray(payload[0].data)
    header[len("ipyray")] = 99
    with pytest.raises(NotSerializable, match="format 99"):
        shipping.loads([shipping.Piece(memoryview(header), b"", ""), *payload[1:]], {})


def test_a_shipped_function_shows_its_lines(monkeypatch):
    source, namespace, worker = "def fail(): return 1 / 0\n", {}, {}
    monkeypatch.setitem(linecache.cache, "cell-7", (len(source), None, [source], "cell-7"))
    exec(compile(source, "cell-7", "exec"), namespace)
    payload = shipping.pack(["fail"], namespace).payload
    del linecache.cache["cell-7"]
    shipping.unpack(carry(payload), worker)
    with pytest.raises(ZeroDivisionError) as caught:
        worker["fail"]()
    assert traceback.extract_tb(caught.tb)[-1].line == source.strip()


def test_rays_pickler_takes_along_the_globals_of_a_stored_function():
    first = Notebook("offset = 3\ndef shift(n): return n + offset")
    stored = shipping.loads(carry(shipping.dumps(first["shift"], first.names, label="f")), {})
    assert cloudpickle.loads(cloudpickle.dumps(stored))(1) == 4


def test_a_generator_that_is_left_part_of_the_way_never_repeats_its_items_remotely():
    notebook = Notebook("def count():\n    yield from range(9)\nnumbers = count()")
    assert notebook.remote("next(numbers)") == 0
    assert "`numbers`" in notebook.notes[0] and "part of the way through" in notebook.notes[0]
    with pytest.raises(NotSerializable, match="generator that has begun"):
        notebook.remote("next(numbers)")
    notebook.remote("begun = count()\nnext(begun)")
    assert "`begun` was left behind" in notebook.notes[0]


def test_a_result_that_is_left_behind_shows_as_it_would_in_the_notebook():
    source = "class Guard:\n    def __reduce__(self): raise TypeError('cannot pickle')"
    assert repr(Notebook(source).remote("Guard()")).startswith("<__main__.Guard at 0x")
