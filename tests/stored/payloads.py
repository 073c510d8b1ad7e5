"""Stores this version's digests and payloads: `python -m tests.stored.payloads NAME`.

Run it when their format gets a new version. A sample that was released is never changed.
"""

import json
import os
import pickle
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from ipyray_runtime import process_state, shipping

PYTHON = "-python{}.{}".format(*sys.version_info)

_PYTHON = """
import abc, argparse, collections, dataclasses, decimal, enum, functools, io, math, os, random, re
import struct, types, typing, weakref
rate = 3
def scale(x, by=2): return x * by * rate
def adder(n): return lambda x: x + n
@functools.lru_cache(8)
def cached(n): return n + 1
def count(n): yield from range(n)
@dataclasses.dataclass(frozen=True)
class Point:
    x: int
    def twice(self): return 2 * self.x
    @functools.cached_property
    def half(self): return self.x / 2
class Slotted:
    __slots__ = ("a",)
    def __init__(self): self.a = 1
class Shape(abc.ABC):
    @abc.abstractmethod
    def area(self): ...
class Row(list): pass
class Colour(enum.Enum):
    RED = 1
class Fault(ValueError):
    def __init__(self, code, why): super().__init__(why); self.code = code
Pair = collections.namedtuple("Pair", "a b")
ended = count(0); list(ended)
closed = io.StringIO(); closed.close()
with open(os.devnull) as file: pass
target = Point(9)
"""
# By the library whose version they depend on: its setup, then each value's source and a test of it.
VALUES = {
    "cloudpickle": (
        _PYTHON,
        {
            "{'a': [1, 2.5, None], 'b': {'x', 'y'}}": "v == {'a': [1, 2.5, None], 'b': {'x', 'y'}}",
            "list(range(600))": "v == list(range(600))",
            "math": "v.sqrt(4) == 2",
            "os.getcwd": "v() == os.getcwd()",
            "type(None)": "v is type(None)",
            "argparse.Namespace(lr=1)": "v.lr == 1",
            "scale": "v(1) == 6",
            "adder(2)": "v(1) == 3",
            "cached": "v(1) == 2 and v.cache_parameters()['maxsize'] == 8",
            "count(2)": "list(v) == [0, 1]",
            "ended": "list(v) == []",
            "Point": "v(4).half == 2",
            "Point(2).twice": "v() == 4",
            "{Point(1): 'one'}": "v[next(iter(v))] == 'one'",
            "Slotted()": "v.a == 1",
            "Shape": "v.__abstractmethods__ == {'area'}",
            "Row([1])": "v == [1] and type(v).__name__ == 'Row'",
            "Colour.RED": "v is type(v)(1)",
            "Fault(7, 'why')": "(v.code, str(v)) == (7, 'why')",
            "Pair(1, 2)": "v.b == 2",
            "collections.deque([1], 3)": "(list(v), v.maxlen) == ([1], 3)",
            "collections.defaultdict(list, a=[1])": "v['a'] + v['b'] == [1]",
            "{'a': 1}.items()": "list(v) == [('a', 1)]",
            "types.MappingProxyType({'a': 1})": "v['a'] == 1",
            "memoryview(bytearray(b'abc'))[1:]": "v == b'bc'",
            "(target, weakref.ref(target))": "v[1]() is v[0]",
            "(target, weakref.WeakValueDictionary(a=target))": "v[1]['a'] is v[0]",
            "closed": "v.closed",
            "file": "v.closed and v.mode == 'r'",
            "re.search('b+', 'abbc')": "v.span() == (1, 3)",
            "struct.Struct('<H')": "v.size == 2",
            "typing.NewType('Id', int)": "v.__supertype__ is int",
            "typing.ParamSpec('P')": "v.__name__ == 'P'",
            "typing.ForwardRef('Point')": "v.__forward_arg__ == 'Point'",
            "super(Row, Row([1]))": "v.__len__() == 1",
            "decimal.Context(prec=5)": "v.prec == 5",
            "random.Random(1)": "v.random() == random.Random(1).random()",
        },
    ),
    "optuna": (
        "import optuna\nfrom ipyray import tune\n"
        "class Mine(optuna.samplers.RandomSampler):\n    tag = 'mine'",
        {
            "tune": "v.uniform is tune.uniform",
            "tune.uniform": "v is tune.uniform",
            "tune.loguniform(1, 8)": "repr(v) == repr(tune.loguniform(1, 8))",
            "{'n': tune.randint(1, 4), 'k': tune.choice('ab')}": "v['k'].choices == ('a', 'b')",
            "[tune.grid_search([1]), tune.sample_from(lambda c: 5)]": "v[1].function({}) == 5",
            "tune.Checkpoint('/saved')": "type(v) is tune.Checkpoint and v.path == '/saved'",
            "Mine(seed=1)": "v.tag == 'mine' and isinstance(v, optuna.samplers.RandomSampler)",
            "optuna.pruners.MedianPruner(3)": "v._n_startup_trials == 3",
        },
    ),
    "numpy": (
        "import numpy as np\ngrid = np.arange(6.0).reshape(2, 3)\n"
        "rows = np.array([(1, 2.0)], 'i4,f8')",
        {
            "(grid, grid[:, 1])": "v[1].tolist() == [1, 4] and np.shares_memory(*v)",
            "np.array([{'a': 1}, None])": "v[0] == {'a': 1}",
            "np.ma.array([1, 2], mask=[0, 1])": "v.sum() == 1",
            "rows": "v['f1'][0] == 2",
            "rows[0]": "v['f0'] == 1",
            "np.dtype('f4')": "v is np.dtype('f4')",
            "np.frompyfunc(lambda x: x + 1, 1, 1)": "v(1) == 2",
            "grid.flat": "list(v) == [0, 1, 2, 3, 4, 5]",
            "np.broadcast(grid, 1)": "v.shape == (2, 3)",
            "np.busdaycalendar('1100000')": "v.weekmask.sum() == 2",
            "np.random.default_rng(1)": "v.random() == np.random.default_rng(1).random()",
        },
    ),
    "pandas": (
        "import pandas as pd\nframe = pd.DataFrame({'n': [1, 2], 's': ['a', 'b']})",
        {
            "frame": "v.to_dict('list') == {'n': [1, 2], 's': ['a', 'b']}",
            "frame.n": "v.sum() == 3",
            "pd.Categorical('a b a'.split())": "list(v.codes) == [0, 1, 0]",
            "pd.date_range('2020-01-01', periods=2)": "v[1].day == 2",
        },
    ),
    "torch": (
        "import torch\nnet = torch.nn.Linear(2, 1)\n"
        "for weights in net.parameters(): torch.nn.init.ones_(weights)\n"
        "net(torch.ones(2)).backward()",
        {
            "torch.arange(6).reshape(2, 3).T": "v.tolist() == [[0, 3], [1, 4], [2, 5]]",
            "net": "v(torch.ones(2)).item() == 3 and v.bias.grad.item() == 1",
            "net.bias * 2": "v.item() == 2 and v.grad_fn is not None",
            "torch.eye(2).to_sparse()": "v.to_dense().trace() == 2",
            "torch.ones(2, dtype=torch.uint8).untyped_storage()": "v.tolist() == [1, 1]",
        },
    ),
    "sympy": ("import sympy", {"sympy.Add(1, 2, evaluate=False)": "v.args == (1, 2)"}),
}

# A notebook that has changed every setting. `seen` then holds what a worker must see too.
LOCAL_FILES = {"pricing.py": "FEE = 5", "data.txt": "sent"}
SETTINGS = """
import decimal, logging, os, random, sys, warnings
import gymnasium, matplotlib, numpy, pandas, pricing, sklearn, torch
os.environ["SAMPLE"] = "set"
sys.path.append("/extra")
sys.setrecursionlimit(1234)
log = logging.getLogger("sample")
log.setLevel(15)
log.handlers = [logging.StreamHandler(sys.stdout), logging.FileHandler(os.devnull)]
log.handlers[0].setFormatter(logging.Formatter("> {message}", style="{"))
warnings.filterwarnings("error", "sample")
decimal.getcontext().prec = 7
numpy.set_printoptions(precision=2), numpy.seterr(divide="raise")
pandas.set_option("display.max_rows", 7), sklearn.set_config(assume_finite=True)
matplotlib.use("svg"), matplotlib.rc("lines", linewidth=7)
torch.set_default_dtype(torch.float64)
random.seed(1), numpy.random.seed(1), torch.manual_seed(1)
gymnasium.register("Sample-v0", lambda: "made")
gymnasium.register("Unsendable-v0", "sample:Env", kwargs={"file": open(os.devnull)})
"""
SEEN = """
import decimal, logging, os, random, sys, warnings
import gymnasium, matplotlib, numpy, pandas, pricing, sklearn, torch
log = logging.getLogger("sample")
seen = [
    [os.environ["SAMPLE"], "/extra" in sys.path, sys.getrecursionlimit()],
    [pricing.FEE, open("data.txt").read()],
    [log.level, [type(it).__name__ for it in log.handlers], log.handlers[0].formatter._fmt],
    [action for action, text, *_ in warnings.filters if text and text.pattern == "sample"],
    [decimal.getcontext().prec, numpy.get_printoptions()["precision"], numpy.geterr()["divide"]],
    [pandas.get_option("display.max_rows"), sklearn.get_config()["assume_finite"]],
    [matplotlib.rcParams["backend"], matplotlib.rcParams["lines.linewidth"]],
    [str(torch.get_default_dtype()), random.random(), numpy.random.rand(), torch.rand(1).item()],
    [gymnasium.spec("Sample-v0").entry_point(), "Unsendable-v0" in gymnasium.registry],
]
"""


def namespace_after(source):
    namespace = {"__name__": "__main__"}
    exec(compile(source, "<cell>", "exec"), namespace)
    return namespace


def variables_of(library):
    """For each value in turn: its source, and a namespace that holds it as `v`."""
    setup, tests = VALUES[library]
    namespace = namespace_after(setup)
    for source in tests:
        namespace["v"] = eval(compile(source, "<cell>", "eval"), namespace)
        yield source, namespace


def flat(payload, scratch=sys.prefix):
    """Without this machine's paths. A pickle holds their lengths, so those stay."""
    pieces = []
    for piece in payload:
        data = bytes(piece.data)
        for place in map(os.fsencode, (scratch, sys.prefix, sys.base_prefix)):
            data = data.replace(place, b"/".ljust(len(place), b"x"))
        pieces.append((data, piece.digest, piece.label))
    return pieces


def stored_process_state():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name, text in LOCAL_FILES.items():
            Path(name).write_text(text)
        sys.path.insert(0, "")
        process_state.remember_start()
        namespace = namespace_after(SETTINGS)
        # Whatever else is on the path or in the environment describes this machine.
        installed = (sys.prefix, sys.base_prefix, "/extra")
        sys.path[:] = ["", *(entry for entry in sys.path if entry.startswith(installed))]
        payload = process_state.capture(
            namespace,
            modules=set(),
            source=SEEN,
            random=True,
            shared_disk=False,
            files=["data.txt"],
            pinned=os.environ.keys() - {"SAMPLE"},
        )
        seen = namespace_after(SEEN)["seen"]
    return flat(payload, folder), seen


def main(name):
    sample = Path(__file__).absolute().parent / f"{name}{PYTHON}"
    sample.mkdir()
    digests, payloads = {}, {}
    for library in VALUES:
        digests[library] = {"version": version(library), "digests": {}}
        for source, namespace in variables_of(library):
            digests[library]["digests"][source] = shipping.stable_digests(["v"], namespace)
            payloads[library, source] = (
                flat(shipping.dumps(namespace["v"], namespace, label="v")),
                flat(shipping.pack(["v"], namespace).payload),
            )
    (sample / "digests.json").write_text(json.dumps(digests, indent=1) + "\n")
    (sample / "values.pickle").write_bytes(pickle.dumps(payloads))
    (sample / "process-state.pickle").write_bytes(pickle.dumps(stored_process_state()))


if __name__ == "__main__":
    main(*sys.argv[1:])
