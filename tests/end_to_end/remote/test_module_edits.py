"""What a notebook or a cell does to imported modules, with a small installed library."""

import itertools
from pathlib import Path

import pytest

KILN = """
import functools, threading
UNSET = object()
SETTINGS = {"heat": 1, "fan": {"speed": 1}}
HOOKS = []
api_key = None
_mode = "slow"
_glazes = {}
_connection = None
_initialized = False
_options = {"shelves": 1}

class Config:
    def __init__(self): self.debug = False
config = Config()

class Pot:
    size = 1
    def __init__(self, glaze=UNSET): self.glaze = glaze
    def volume(self): return self.size ** 3

def price(): return 10
def mode(): return _mode
def set_mode(mode):
    global _mode
    _mode = mode
def glaze(function):
    _glazes[function.__name__] = function
    return function
def glazes(): return {name: it() for name, it in _glazes.items()}
def connect():
    global _connection, _initialized
    if not _initialized:
        _connection, _initialized = threading.Lock(), True
    return _connection is not None
@functools.singledispatch
def describe(thing): return "thing"
"""
HELPER = """
def decorate():
    import kiln
    def colour(self): return "red"
    kiln.Pot.colour = colour
"""
SUPPORT = """
import ipyray, wheel_of_kiln as wheel
def clean(returned):
    if wheel.speed() == "jammed":
        raise RuntimeError
    return "The wheel was stopped." if wheel.speed() == "wild" else None
LIBRARY = ipyray.Library(
    [ipyray.LibrarySetting("wheel", wheel.state, wheel.store)],
    reducers={wheel.Wheel: lambda it: (rebuild, (it.size,))},
    after_run=clean,
)
def rebuild(size): return wheel.Wheel(size)
"""
WHEEL = """
import threading
_local = threading.local()
def store(key, value): setattr(_local, key, value)
def state(): return {"speed": speed(), "token": getattr(_local, "token", "")}
def speed(): return getattr(_local, "speed", 0)
class Wheel:
    def __init__(self, size): self.size, self.lock = size, threading.Lock()
"""
INSTALLED = {
    "kiln/__init__.py": KILN,
    "kiln/experimental.py": "import kiln\nkiln.raku = 'on'",
    "kiln_helper.py": HELPER,
    "kiln_plugin.py": "import kiln\ndef lid(self): return 'lid'\nkiln.Pot.lid = lid",
    "wheel_of_kiln.py": WHEEL,
    "wheel_support.py": SUPPORT,
    "kiln-1.dist-info/METADATA": "Name: kiln\nVersion: 1",
    "kiln-1.dist-info/RECORD": "",
    "kiln-1.dist-info/entry_points.txt": "[ipyray.libraries]\nwheel_of_kiln=wheel_support:LIBRARY",
}
_numbers = itertools.count()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site-packages")
    for name, text in INSTALLED.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def kiln(notebook, site):
    notebook.run(f"import sys\nsys.path.append({str(site)!r})\nimport kiln")
    yield notebook
    notebook.run("__import__('sys').path.pop()")


def remote(notebook, expression, flags=""):
    cell = notebook.run(f"%%remote answer {flags}\n{expression}")
    assert (cell.stdout, cell.stderr) == ("", "")
    return notebook.value("answer")


def local_module(notebook, text):
    name = f"mine{next(_numbers)}"
    Path(notebook.folder, f"{name}.py").write_text(text)
    notebook.run(f"__import__('importlib').invalidate_caches()\nimport {name} as mine")
    return name


# What is done, an expression that shows it, its value then and before, and how it is undone.
EDITS = {
    "attribute": ("kiln.Pot.size = 2", "kiln.Pot().volume()", 8, 1, "kiln.Pot.size = 1"),
    "wrapper": (
        "old = kiln.price\nkiln.price = functools.wraps(old)(lambda: old() + extra)\nextra = 5",
        "kiln.price()",
        15,
        10,
        "kiln.price = old",
    ),
    "library's wrapper": (
        "old = kiln.price\nkiln.price = functools.cache(old)",
        "hasattr(kiln.price, 'cache_info') and kiln.price()",
        10,
        False,
        "kiln.price = old",
    ),
    "compiled function": (
        "import math\nold = math.erf\nmath.erf = lambda x: old(x) + 1",
        "__import__('math').erf(0)",
        1,
        0,
        "math.erf = old",
    ),
    "class": (
        "old = kiln.Pot\nclass Jar(old):\n    size = 3\nkiln.Pot = Jar",
        "[kiln.Pot().volume(), len(kiln.Pot.__mro__)]",
        [27, 3],
        [1, 2],
        "kiln.Pot = old",
    ),
    "deletion": (
        "old = kiln.price\ndel kiln.price",
        "hasattr(kiln, 'price')",
        False,
        True,
        "kiln.price = old",
    ),
    "setter": ("kiln.set_mode('fast')", "kiln.mode()", "fast", "slow", "kiln.set_mode('slow')"),
    "decorator": (
        "@kiln.glaze\ndef ash(): return 4",
        "kiln.glazes()",
        {"ash": 4},
        {},
        "kiln._glazes.clear()",
    ),
    "settings": (
        "kiln.SETTINGS['fan']['speed'] = 9",
        "kiln.SETTINGS['fan']",
        {"speed": 9},
        {"speed": 1},
        "kiln.SETTINGS['fan']['speed'] = 1",
    ),
    "list": ("kiln.HOOKS.append('a')", "kiln.HOOKS", ["a"], [], "kiln.HOOKS.clear()"),
    "object": (
        "kiln.config.debug = True",
        "kiln.config.debug",
        True,
        False,
        "kiln.config.debug = False",
    ),
    "another library's helper": (
        "import kiln_helper\nkiln_helper.decorate()",
        "hasattr(kiln.Pot, 'colour') and kiln.Pot().colour()",
        "red",
        False,
        "del kiln.Pot.colour",
    ),
    "mock": (
        "from unittest import mock\nold = kiln.price\nmock.patch('kiln.price', lambda: 3).start();",
        "kiln.price()",
        3,
        10,
        "kiln.price = old",
    ),
    "arguments": (
        "old, sys.argv = sys.argv, ['a', '-n', '7']",
        "sys.argv[-1] == '7'",
        True,
        False,
        "sys.argv = old",
    ),
    "signal": (
        "import signal\ndef stop(*_): pass\nsignal.signal(signal.SIGUSR2, stop);",
        "getattr(__import__('signal').getsignal(12), '__name__', '')",
        "stop",
        "",
        "signal.signal(signal.SIGUSR2, signal.SIG_DFL)",
    ),
}


@pytest.mark.parametrize("kind", EDITS)
def test_an_edit_goes_to_a_cell_comes_back_from_one_and_stays_in_its_item(kiln, kind):
    edit, shown, edited, plain, undo = EDITS[kind]
    kiln.run(f"import functools\n{edit}")
    assert remote(kiln, shown) == edited
    kiln.run(undo)
    assert remote(kiln, shown) == plain

    assert kiln.run(f"%%remote\n{edit}").stdout == ""
    assert (kiln.value(shown), remote(kiln, shown)) == (edited, edited)
    kiln.run(f"%%remote\n{undo}")
    assert (kiln.value(shown), remote(kiln, shown)) == (plain, plain)

    copy = f"before = __import__('copy').deepcopy({shown})"
    assert remote(kiln, f"{copy}\n{edit}\nbefore", "--map item=range(4)") == [plain] * 4


def test_what_a_library_sets_for_itself_stays_in_its_process(kiln):
    kiln.run("kiln.connect()")
    assert remote(kiln, "kiln.connect()") is True


def test_a_modules_object_is_that_modules_on_the_other_side(kiln):
    kiln.run("from kiln import SETTINGS\npot = kiln.Pot()\nSETTINGS['heat'] = 2")
    cell = "other = kiln.Pot()\nSETTINGS['heat'] += 1\nfan = SETTINGS['fan']\n"
    same = "[pot.glaze is other.glaze is kiln.UNSET, fan is kiln.SETTINGS['fan'], SETTINGS['heat']]"
    assert remote(kiln, cell + same) == kiln.value(same) == [True, True, 3]
    kiln.run("SETTINGS['heat'] = 1")


def test_a_patch_and_the_cell_share_the_notebooks_variables(kiln):
    kiln.run("""calls, count, old = [], 0, kiln.price
def counted():
    global count
    count += 1
    calls.append(count)
kiln.price, kiln.log = counted, calls""")
    assert remote(kiln, "kiln.price(); kiln.price()\nkiln.log is calls") is True
    assert kiln.value("[count, calls, kiln.log is calls]") == [2, [1, 2], True]
    kiln.run("kiln.price = old\ndel kiln.log")


def test_an_edit_that_cannot_travel_gives_one_note(kiln):
    kiln.run("import threading\nkiln.guard = threading.Lock()")
    first, second = (kiln.run("%%remote\nhasattr(kiln, 'guard')") for _ in range(2))
    assert "change to `kiln.guard` does not reach workers: it is a lock" in first.stdout
    assert (second.stdout, second.result) == ("", "False")
    kiln.run("del kiln.guard")
    noted = kiln.run("%%remote\nkiln.guard = threading.Lock()").stdout
    assert "The change to `kiln.guard` was left behind" in noted


def test_a_local_modules_globals_are_the_notebooks(notebook):
    local_module(
        notebook,
        "import functools, random\nRATE, calls, rng = 1, 0, random.Random(1)\n"
        "@functools.cache\ndef fee(): return 10 * RATE\n"
        "def count():\n    global calls\n    calls += 1\n    return calls\n"
        "def draw(): return rng.random()\n",
    )
    assert remote(notebook, "mine.fee()") == 10
    notebook.run("mine.RATE = 2\nmine.count()")
    assert remote(notebook, "mine.fee(), mine.count()") == [20, 2]
    assert remote(notebook, "mine.count()", "--map item=range(4)") == [3] * 4
    assert notebook.value("mine.count()") == 3

    notebook.run("import random\nrng = mine.rng\nrng.seed(5)\ntwin = random.Random(5)")
    assert remote(notebook, "rng is mine.rng and mine.draw() == twin.random()") is True
    assert notebook.value("mine.draw() == twin.random()") is True


def test_a_class_registered_with_a_generic_function_is_dispatched_on(kiln):
    kiln.run("class Bowl: pass\n@kiln.describe.register\ndef _(it: Bowl): return 'bowl'")
    for _ in range(2):
        assert remote(kiln, "kiln.describe(Bowl()), kiln.describe(1)") == ["bowl", "thing"]


def test_imports_for_their_side_effect_are_repeated(kiln):
    kiln.run("import kiln_plugin\nfrom kiln import experimental")
    local_module(kiln, "import kiln\nkiln.STUDIO = 'north'")
    assert remote(kiln, "kiln.Pot().lid(), kiln.raku, kiln.STUDIO") == ["lid", "on", "north"]


def test_edits_reach_actors_and_plain_ray_tasks(kiln):
    kiln.run("old, extra = kiln.price, 1\nkiln.price = lambda: old() + extra")
    kiln.run("%%actor shop\ndef ask(): return kiln.price(), kiln.mode()\nkiln.set_mode('own')")
    assert kiln.value("shop.ask()") == [11, "own"]
    task = "import ray\nray.get(ray.remote(lambda: __import__('kiln').price()).remote())"
    assert remote(kiln, task, "-o extra") == 11
    kiln.run("kiln.price = old")
    assert remote(kiln, "ask()", "--on shop") == [10, "own"]


def test_a_sweep_has_edits_in_its_identity_and_no_credential_on_disk(kiln):
    sweep = "%%tune s --mode max --samples 1\nkiln.Pot().volume() + len(kiln.api_key + sys.argv[2])"
    kiln.run("kiln.api_key = 'hunter' + '2'\nold, sys.argv = sys.argv, ['a', '--token', 'sw' * 4]")
    kiln.run(sweep)
    assert kiln.value("s.best.score") == 16
    kiln.run("kiln.api_key = 'hunter' + '33'")
    assert "has run already" in kiln.run(sweep).stdout
    kiln.run("kiln.Pot.size = 2")
    assert "`kiln.Pot.size` changed" in kiln.run(sweep).stdout
    kiln.run("s.add(1)\ns.wait()")
    assert kiln.value("list(s.trials.score)") == [24, 24]
    kiln.run("kiln.Pot.size, kiln.api_key, sys.argv = 1, None, old")
    stored = b"".join(it.read_bytes() for it in (kiln.home / "sweeps").rglob("*") if it.is_file())
    assert b"kiln.api_key" in stored
    assert b"hunter" not in stored and b"swswswsw" not in stored


@pytest.mark.long
def test_edits_from_before_the_extension_was_loaded(open_notebook, shared_home, site):
    notebook = open_notebook(shared_home, load=False)
    notebook.run(f"""import sys
sys.path.append({str(site)!r})
import kiln, kiln_plugin, kiln_helper
from kiln import SETTINGS
kiln.Pot.size = 2
SETTINGS["heat"] = 7
kiln.price = lambda: 3
kiln_helper.decorate()""")
    notebook.run("%load_ext ipyray\n%cluster start")
    shown = "p = kiln.Pot()\np.volume(), p.lid(), p.colour(), kiln.price(), SETTINGS['heat']"
    assert remote(notebook, shown) == [8, "lid", "red", 3, 7]


@pytest.mark.long
def test_a_library_is_supported_through_an_entry_point(open_notebook, site):
    notebook = open_notebook(env={"PYTHONPATH": str(site)})
    notebook.run("%cluster start --cpus 1")
    notebook.run("import os, wheel_of_kiln as wheel\nwheel.store('speed', 3)\na = wheel.Wheel(2)")
    assert remote(notebook, "a.size, a.lock.locked(), wheel.speed()") == [2, False, 3]
    assert (
        notebook.run("%%remote\nwheel.store('speed', 'wild')").stdout == "The wheel was stopped.\n"
    )
    assert notebook.value("wheel.speed()") == "wild"
    notebook.run("wheel.store('speed', 'jammed')")
    assert remote(notebook, "os.getpid()") != remote(notebook, "os.getpid()")
