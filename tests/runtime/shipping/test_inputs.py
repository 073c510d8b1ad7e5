"""What is sent, what it costs, and what is refused."""

import gc
import os
import subprocess
import sys
import tracemalloc
import weakref

import numpy as np
import pytest

from ipyray_runtime import shipping
from ipyray_runtime.errors import NotSerializable
from tests.runtime.shipping.trip import Notebook, Ref, carry, size

RUNAWAY = """
class Wrapper:
    def __init__(self, inner): self.inner = inner
    def __getattr__(self, name): return getattr(self.inner, name)
class Late(Wrapper):
    def __setstate__(self, state): self.restore(state)
"""


def python(code, **environment):
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def large_digests(notebook, *names):
    return [piece.digest for piece in shipping.pack(names, notebook.names).payload if piece.digest]


def test_only_what_the_cell_reaches_is_sent():
    notebook = Notebook(
        "import math, random, threading\n"
        "lock = threading.Lock(); rate = 2; rng = [random.Random()]\n"
        "class Meter:\n def cost(self): return helper()\ndef helper(): return math.e * rate\n"
        "meter = Meter(); exit = lock"
    )
    sent = shipping.pack(["meter", "rng", "absent", "exit"], notebook.names)
    assert set(sent.sizes) == {"meter", "rng", "helper", "math", "rate"}
    assert sent.generators == ["rng"]
    assert {"math", "random"} <= sent.modules


@pytest.mark.parametrize(
    ("setup", "path"),
    [
        ('cache = {"guard": Lock()}; x = lambda: cache', 'x -> cache["guard"]'),
        ("class A: pass\nx = [1, A()]; x[1].held = (Lock(),)", "x[1].held[0]"),
        ("class A: guard = Lock()\nx = A()", "x -> A.guard"),
        ("x = (lambda guard: lambda: guard)(Lock())", "x -> guard"),
        ("x = {'rows': (i for i in [1, 2])}; next(x['rows'])", 'x["rows"]'),
    ],
)
def test_a_refusal_gives_the_path_and_a_fix(setup, path):
    notebook = Notebook(f"from threading import Lock\n{setup}")
    with pytest.raises(NotSerializable, match="inside the remote cell") as caught:
        notebook.remote("x")
    assert str(caught.value).startswith(f"`{path}` cannot travel")


def test_a_variable_that_the_cell_builds_or_deletes_need_not_travel():
    notebook = Notebook(
        "from threading import Lock\na = Lock(); b = Lock(); f = lambda: a.locked()"
    )
    assert notebook.remote("a = Lock(); del b; f()") is False
    assert "b" not in notebook.names


def test_a_cell_that_looks_up_variables_gets_a_note():
    notebook = Notebook("a = 1")
    assert notebook.remote("globals()['a']") == 1
    assert "-i" in notebook.notes[0]


def test_large_pieces_do_not_depend_on_small_inputs():
    notebook = Notebook(
        "import numpy as np, pandas as pd\nwords = [str(i) for i in range(50000)]\n"
        "rows = [{'n': i} for i in range(20000)]; text = 'x' * 200000\n"
        "model = {'epoch': 1, 'w': np.ones(50000), 'df': pd.DataFrame({'a': range(50000)})}; a = 1"
    )
    names = ("a", "words", "rows", "text", "model")
    before = large_digests(notebook, *names)
    notebook.local("a = [{'n': '5'}, []]; model['epoch'] = 2")
    assert large_digests(notebook, *names) == before
    assert len(before) == 5
    notebook.local("model['w'][7] = 0")
    assert len(set(large_digests(notebook, *names)) - set(before)) == 1


def test_many_medium_arrays_make_few_pieces():
    notebook = Notebook("import numpy as np\nparts = [np.full(20000, i) for i in range(200)]")
    assert len(large_digests(notebook, "parts")) == 2


@pytest.mark.parametrize("make", ["np.ones(N)", "torch.ones(N)", "pd.DataFrame(np.ones((N, 2)))"])
def test_large_buffers_are_not_copied(make):
    notebook = Notebook(f"import numpy as np, pandas as pd, torch\nN = 2_000_000; x = {make}")
    tracemalloc.start()
    payload = shipping.pack(["x"], notebook.names).payload
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size(payload) >= 8_000_000 > 10 * peak


def test_a_column_travels_without_its_matrix():
    notebook = Notebook("import numpy as np\nbig = np.zeros((1000, 1000)); column = big[:, 3]")
    notebook.remote("column += 1")
    assert notebook.sent < 20_000
    assert notebook["big"].sum() == notebook["big"][:, 3].sum() == 1000


def test_an_array_inside_a_frame_gets_a_note():
    notebook = Notebook(
        "import numpy as np, pandas as pd\na = np.ones(3); s = pd.Series(a, copy=False)"
    )
    notebook.remote("a[0] = 2; s.sum()")
    assert "`a` shares memory with the pandas object `s`" in notebook.notes[0]


def test_too_much_is_refused_before_any_of_it_is_read():
    huge = np.lib.stride_tricks.as_strided(np.zeros(1), (2**34,), (8,))
    with pytest.raises(NotSerializable, match=r"128 GiB, over the limit of 64 GiB.*`huge`"):
        shipping.pack(["huge"], {"huge": huge})


def test_nesting_is_refused_only_past_the_limit():
    notebook = Notebook("x = []\nfor _ in range(9_999): x = [x]")
    limit = sys.getrecursionlimit()
    if sys.version_info < (3, 12):
        assert notebook.remote("len(x)") == 1
    notebook.local("for _ in range(100_000): x = [x]")
    with pytest.raises(NotSerializable, match=r"`x` cannot travel.*10,000 levels"):
        notebook.remote("len(x)")
    assert sys.getrecursionlimit() == limit


def test_runaway_unpickling_is_named_and_survived_under_a_raised_limit():
    output = python(f"""
import sys
from tests.runtime.shipping.trip import Notebook
sys.setrecursionlimit(10**6)
notebook = Notebook({RUNAWAY!r} + "given = [Wrapper(1)]; late = Late(1)")
for cell in ("given", "late", "made = Wrapper(1)", "made = Late(1)"):
    try:
        notebook.remote(cell)
        print(*notebook.notes)
    except Exception as error:
        print(type(error).__name__, error)
print(sys.getrecursionlimit())
""")
    *messages, limit = output.splitlines()
    starts = [
        "NotSerializable `given[0]`",
        "NotSerializable `late`",
        "`made`",
        "NotSerializable `made`",
    ]
    for message, start in zip(messages, starts, strict=True):
        assert message.startswith(start)
        assert "Wrapper.__getattr__" in message and "raise AttributeError" in message
    assert limit == "1000000"


def test_digests_are_equal_in_every_process_and_follow_the_values():
    code = """
import os, sys
from ipyray_runtime.shipping import stable_digests
assert not {"numpy", "ray", "IPython"} & set(sys.modules)
source = '''
import dataclasses, enum, numpy as np
class Colour(enum.Enum): RED = "r"; BLUE = "b"
@dataclasses.dataclass(frozen=True)
class Key:
    name: str
    def known(self): return self.name in {"a", "b", "c"} or scale
words = set("abcdefgh"); keys = {Key(w) for w in words} | set(Colour); grid = np.eye(3)[:, 1]
'''
shift = int(os.environ["PYTHONHASHSEED"])
exec(compile("\\n" * shift + source, f"cell{shift}", "exec"))
for scale in (1, 2):
    print(sorted(stable_digests(["words", "keys", "grid"], globals()).items()))
"""
    first, second = python(code, PYTHONHASHSEED="1"), python(code, PYTHONHASHSEED="2")
    assert first == second
    one, two = map(eval, first.splitlines())
    assert [name for name, _ in set(one) - set(two)] == ["scale"]


def test_equal_tensors_and_frames_have_equal_digests():
    source = (
        "import torch, pandas as pd\ntorch.manual_seed(0); net = torch.nn.Linear(2, 2)\n"
        "df = pd.DataFrame({'a': [1, 2], 's': ['x', 'y']})"
    )
    one, two = Notebook(source), Notebook(source)
    before = shipping.stable_digests(["net", "df"], one.names)
    assert shipping.stable_digests(["net", "df"], two.names) == before
    two.local("net.bias.data[0] = 5; df.loc[0, 's'] = 'z'")
    assert not before.items() & shipping.stable_digests(["net", "df"], two.names).items()


def test_digests_ignore_how_values_lie_in_memory():
    notebook = Notebook(
        "import numpy as np, pandas as pd\n"
        "a = np.arange(4).reshape(2, 2); b = np.asfortranarray(a); c = a.T\n"
        "whole = pd.DataFrame({'x': [1], 'y': [2]}); grown = whole[['x']]; grown['y'] = 2"
    )
    found = shipping.stable_digests(["a", "b", "c", "whole", "grown"], notebook.names)
    assert found["a"] == found["b"] != found["c"]
    assert found["whole"] == found["grown"]


def test_a_trip_holds_nothing_once_it_is_dropped():
    notebook = Notebook("import numpy as np\ngiven = np.ones(50000)")
    notebook.remote("kept = np.ones(50000)", keep=["kept"])
    gc.disable()
    try:
        notebook.remote("made = given + kept")
        held = [
            notebook["given"],
            notebook["made"],
            notebook.worker["given"],
            notebook.worker["kept"],
        ]
        references = list(map(weakref.ref, held))
        del held, notebook.loaded
        notebook.names.clear(), notebook.worker.clear()
        assert [reference() is None for reference in references] == [True] * 4
    finally:
        gc.enable()


def test_hidden_inputs_are_patched_but_never_bound():
    log, namespace, worker = [], {}, {}
    sent = shipping.pack([], namespace, extra={"__ipyray_call": (list.append, log)})
    loaded = shipping.unpack(carry(sent.payload), worker)
    function, argument = worker["__ipyray_call"]
    sent.apply(carry(loaded.collect(function(argument, 1)).payload), Ref)
    assert (log, namespace) == ([1], {})


def test_a_reducer_overrides_pickling():
    lock = __import__("threading").Lock()
    payload = shipping.dumps([lock], {}, label="x", reducers={type(lock): lambda _: (str, ("L",))})
    assert shipping.loads(carry(payload), {}) == ["L"]
