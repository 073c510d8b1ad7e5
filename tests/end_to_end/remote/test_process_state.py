import os
from pathlib import Path

import pytest


@pytest.fixture
def fresh(open_notebook, shared_home):
    """A kernel of its own, for tests that change its settings."""
    notebook = open_notebook(shared_home)
    notebook.run("%cluster start")
    return notebook


def write(notebook, name, text):
    """Each version is a second newer, as Python's own bytecode cache needs."""
    path = Path(notebook.folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    before = path.stat().st_mtime if path.exists() else None
    path.write_text(text)
    if before is not None:
        os.utime(path, (before + 2, before + 2))


def remote(notebook, expression, flags=""):
    notebook.run(f"%%remote answer {flags}\n{expression}")
    return notebook.value("answer")


def test_a_local_module_travels_as_last_imported_or_reloaded(notebook):
    write(notebook, "pricing.py", "def fee(): return 1")
    notebook.run("import importlib, pricing")
    write(notebook, "pricing.py", "def fee(): return 250")
    assert remote(notebook, "pricing.fee()") == 1
    notebook.run("importlib.reload(pricing)")
    assert remote(notebook, "pricing.fee()") == 250

    write(notebook, "pricing.py", "def fee(: broken")
    notebook.fails("importlib.reload(pricing)", "SyntaxError")
    assert remote(notebook, "pricing.fee()") == 250

    write(notebook, "pricing.py", "def fee(): return 7")
    assert remote(notebook, "importlib.reload(pricing).fee()") == 7
    assert notebook.value("pricing.fee()") == 7


def test_a_module_that_only_workers_import_follows_the_disk(notebook):
    for version in (1, 2):
        write(notebook, "tools/unseen.py", f"VERSION = {version}")
        expression = "__import__('tools.unseen').unseen.VERSION"
        assert remote(notebook, expression) == version


@pytest.mark.long
def test_autoreload_reaches_cells_and_actors(fresh):
    write(fresh, "shop/__init__.py", "")
    write(fresh, "shop/pricing.py", "def fee():\n    return 1\n")
    fresh.run("%load_ext autoreload\n%autoreload 2\nfrom shop import pricing")
    fresh.run("%%actor till\ndef fee(): return pricing.fee()")
    assert remote(fresh, "pricing.fee()") == 1
    write(fresh, "shop/pricing.py", "def fee():\n    return 250\n")
    assert remote(fresh, "pricing.fee()") == 250
    assert remote(fresh, "fee()", "--on till") == 250
    fresh.run("%actor kill till")


def test_directory_path_and_environment_travel_and_come_back(notebook):
    write(notebook, "sub/goal.txt", "0.3")
    write(notebook, "sub/lib/located.py", "WHERE = 'lib'")
    notebook.run("""import os, sys
%cd sub
sys.path.insert(0, "lib")
%env COLOUR=blue
%env CUDA_VISIBLE_DEVICES=7
%env OMP_NUM_THREADS=9
%env RAY_SOMETHING=1
""")
    names = ["COLOUR", "CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS", "RAY_SOMETHING"]
    seen = remote(notebook, f"[os.environ.get(name) for name in {names}]")
    assert (seen[0], seen[2:]) == ("blue", ["1", None])
    assert seen[1] != "7"
    assert remote(notebook, "open('goal.txt').read(), __import__('located').WHERE") == [
        "0.3",
        "lib",
    ]

    notebook.run("""%%remote
os.chdir(".."); sys.path.remove("lib"); sys.path.append("extra")
del os.environ["COLOUR"]; os.environ["SHAPE"] = "round"
""")
    state = "os.getcwd(), sys.path[-1], 'lib' in sys.path, os.getenv('COLOUR'), os.getenv('SHAPE')"
    assert notebook.value(f"({state})") == [str(notebook.folder), "extra", False, None, "round"]
    notebook.run(f"for name in {names[1:]} + ['SHAPE']: del os.environ[name]\nsys.path.pop()")
    assert remote(notebook, "os.getenv('SHAPE'), 'extra' in sys.path") == [None, False]


def test_a_warm_worker_forgets_what_the_last_run_set(notebook):
    notebook.run("""import decimal, logging, os, sys, warnings
def state():
    return (os.getcwd(), os.getenv("LEFT"), "left" in sys.path, warnings.filters[0][0],
            logging.getLogger("app").level, len(logging.root.handlers), decimal.getcontext().prec,
            sys.getrecursionlimit(), "left" in globals())
""")
    notebook.run("""%%remote pids --map item=range(4)
left = os.environ["LEFT"] = "over"
os.chdir("/"); sys.path.append("left"); warnings.simplefilter("error")
logging.basicConfig(); logging.getLogger("app").setLevel(5)
decimal.getcontext().prec = 3; sys.setrecursionlimit(555)
os.getpid()
""")
    notebook.run("%%remote seen --map item=range(4)\nos.getpid(), state()")
    assert notebook.value("bool(set(pids) & {pid for pid, _ in seen})")
    assert notebook.value("[it for _, it in seen]") == [notebook.value("state()")] * 4


def test_logging_and_warnings_are_set_up_as_in_the_notebook(fresh):
    write(
        fresh,
        "noisy.py",
        "import logging, warnings\n"
        "log = logging.getLogger('noisy'); log.setLevel('DEBUG'); log.propagate = False\n"
        "log.addHandler(logging.StreamHandler())\n"
        "class Fuss(UserWarning): pass\n"
        "warnings.simplefilter('always', Fuss)\n",
    )
    fresh.run("""import logging, noisy, sys, warnings
logging.basicConfig(level="INFO", format="{levelname}! {message}", style="{", stream=sys.stdout)
noisy.log.setLevel("WARNING")
warnings.simplefilter("ignore", noisy.Fuss)
warnings.filterwarnings("error", "fatal")
""")
    code = """
logging.debug("hidden"); logging.info("shown")
noisy.log.info("hidden"); noisy.log.warning("once")
warnings.warn("hidden", noisy.Fuss)
warnings.warn("fatal")
"""
    for cell in (code, f"%%remote{code}", f"%%remote{code}"):
        ran = fresh.fails(cell, "UserWarning")
        assert (ran.stdout, ran.stderr) == ("INFO! shown\n", "once\n")


def test_the_notebook_gets_a_librarys_state_on_importing_it(fresh):
    fresh.run("%remote __import__('numpy').random.seed(4)")
    assert not fresh.value("'numpy.random' in __import__('sys').modules")
    fresh.run("import numpy as np\nassert np.random.rand() == np.random.RandomState(4).rand()")


def test_random_state_goes_there_and_back(notebook):
    notebook.run("""import random, numpy as np
def seed(): random.seed(1); np.random.seed(2)
def draw(): return [random.gauss(), np.random.randn()]
""")
    expected = notebook.value("[seed(), draw(), draw()][1:]")
    notebook.run("seed()")
    assert [remote(notebook, "draw()"), notebook.value("draw()")] == expected


@pytest.mark.long
def test_options_random_state_and_threads_with_the_libraries_loaded(fresh):
    fresh.run("""from __future__ import annotations
import decimal, random, matplotlib, numpy as np, pandas as pd, threadpoolctl, torch
np.set_printoptions(precision=2, formatter={"int": lambda n: f"#{n}"}); np.seterr(divide="raise")
pd.options.display.float_format = "{:.1f}".format
matplotlib.rcParams["font.serif"].insert(0, "Mine")
torch.set_printoptions(precision=1); torch.set_default_dtype(torch.float64)
decimal.getcontext().prec = 4
def shown():
    return [str(np.array([1 / 3])), str(np.arange(2)), np.geterr(), str(pd.Series([1 / 3])),
            matplotlib.rcParams["font.serif"][0], str(torch.ones(1) / 3), str(torch.ones(1).dtype),
            str(decimal.Decimal(1) / 3)]
def seed(): random.seed(1); np.random.seed(2); torch.manual_seed(3)
def draw(): return [random.gauss(), np.random.randn(), torch.rand(1).item()]
def threads():
    return {torch.get_num_threads(), *(it["num_threads"] for it in threadpoolctl.threadpool_info())}
""")
    assert remote(fresh, "def later(x: Undefined): pass\nshown()") == fresh.value("shown()")
    fresh.run("%remote np.set_printoptions(precision=5), pd.set_option('display.max_rows', 7)")
    assert fresh.value("[shown()[:2], pd.options.display.max_rows]") == [
        ["[0.33333]", "[0 1]"],  # NumPy drops the formatter on each call, locally too
        7,
    ]

    expected = fresh.value("[seed(), draw(), draw(), draw()][1:]")
    fresh.run("seed()")
    assert [remote(fresh, "draw()"), fresh.value("draw()"), remote(fresh, "draw()")] == expected
    items = remote(fresh, "draw()", "--map item=range(3)")
    assert len({number for drawn in items for number in drawn}) == 9

    for cpus in (2, 1):
        assert remote(fresh, "list(threads())", f"--cpus {cpus}") == [cpus]


@pytest.mark.long
def test_a_registered_environment_reaches_cells_and_plain_ray(fresh):
    write(fresh, "weather.py", "WIND = 3")
    fresh.run("""import gymnasium as gym, os, weather
from gymnasium.envs.classic_control import CartPoleEnv
gust = 1
class Wobble(CartPoleEnv):
    def force(self): return weather.WIND * gust
gym.register("Wobble-v0", entry_point=Wobble, max_episode_steps=30)
%env COLOUR=blue
""")
    made = "gym.make('Wobble-v0').spec.max_episode_steps, gym.make('Wobble-v0').unwrapped.force()"
    assert remote(fresh, made) == [30, 3]
    assert remote(fresh, "type(gym.make('Wobble-v0').unwrapped) is Wobble")
    fresh.run("gust = 2\ngym.register('Wobble-v0', entry_point=Wobble, max_episode_steps=40)")
    assert remote(fresh, made) == [40, 6]

    fresh.run(f"""%%remote -o seen
import ray
def look(): return {made}, os.getenv("COLOUR"), os.getcwd()
class Runner:
    def look(self): return look()
seen = ray.get([ray.remote(look).remote(), ray.remote(Runner).remote().look.remote()])
""")
    assert fresh.value("seen") == [[40, 6, "blue", str(fresh.folder)]] * 2

    fresh.run("""import threading
gym.register("Locked-v0", entry_point=Wobble, kwargs={"lock": threading.Lock()})
""")
    assert remote(fresh, made) == [40, 6]
    assert "Locked-v0" in fresh.fails("%remote gym.make('Locked-v0')", "NotSerializable").message


def test_an_actor_keeps_its_settings_and_takes_the_notebooks_changes(notebook):
    notebook.run("import os\nos.environ.update(OWN='notebook', SHARED='old')")
    notebook.run("""%%actor keeper
def claim(): os.environ["OWN"] = "actor"
def look(): return os.getenv("OWN"), os.getenv("SHARED")
""")
    notebook.run("keeper.claim()\nos.environ['SHARED'] = 'new'")
    assert remote(notebook, "look()", "--on keeper") == ["actor", "new"]
    notebook.run("del os.environ['OWN'], os.environ['SHARED']")
