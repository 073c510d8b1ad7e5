"""`--on` cells that overlap in one actor."""

import pytest

pytestmark = pytest.mark.long

POOL = """%%actor pool --concurrency 3
import threading
barrier, arrived, total = threading.Barrier(2), [], 0
def meet(value=None):
    barrier.wait(60)
    return value
def actors_rate(): return rate
"""


@pytest.fixture(scope="module")
def pool(module_notebook):
    module_notebook.run("rate = 0")
    module_notebook.run(POOL)
    yield module_notebook
    module_notebook.run("%actor kill pool")


def overlap(notebook, setting, expression, flags=""):
    """The values of two cells, sent after `setting` with 1 and with 2, that run side by side."""
    for number, name in enumerate(["first", "second"], 1):
        notebook.run(setting.format(number))
        notebook.run(f"%%remote {name} --on pool --bg {flags}\nmeet()\nmeet({expression})")
    return notebook.value("[first.result(), second.result()]")


def test_each_sees_its_own_inputs_from_every_kind_of_code(pool):
    pool.run(
        "from concurrent.futures import ThreadPoolExecutor\n"
        "def read(): return lr\nclass Reader:\n    def read(self): return lr\nreader = Reader()"
    )
    reads = (
        "[lr, read(), reader.read(), [lr for _ in 'x'][0], eval('lr'), actors_rate(), rate, input,"
        " ThreadPoolExecutor(1).submit(read).result()]"
    )
    assert overlap(pool, "lr = rate = input = {}", reads) == [[1] * 9, [2] * 9]
    pool.run("lr, reader.tag = 3, 'new'\nReader.size = 4\ndel input")
    later = "%remote --on pool lr, read(), reader.tag, Reader.size, callable(input)"
    assert pool.run(later).result == "(3, 3, 'new', 4, True)"
    assert pool.value("[pool.actors_rate(), pool.rate]") == [2, 2]


def test_no_input_is_left_behind(pool):
    assert overlap(pool, "batch = [{}]", "batch[0]") == [1, 2]
    pool.fails("pool.batch", "AttributeError")
    pool.run("del batch")
    pool.fails("%remote --on pool batch", "NameError")


def test_the_actors_own_variables_are_shared_at_once(pool):
    pool.run("%%remote first --on pool --bg\ntotal += 1\nfresh = 5\nmeet()\nmeet()\ntotal")
    pool.run("%%remote second --on pool --bg\nmeet()\ntotal += fresh\nmeet()")
    assert pool.value("[first.result(), second.result(), pool.fresh]") == [6, None, 5]
    pool.run("fresh = 'ignored'")
    assert pool.run("%remote --on pool fresh").result == "5"


def test_an_input_that_both_change_comes_back_to_each_and_one_becomes_the_actors(pool):
    assert overlap(pool, "log = [{}]", "log.append(0) or log", "-o log") == [[1, 0], [2, 0]]
    assert pool.value("[first.pull() or log, second.pull() or log]") == [[1, 0], [2, 0]]
    pool.run("log = 'ignored'")
    assert pool.run("%remote --on pool log").result in ("[1, 0]", "[2, 0]")


def test_functions_and_methods_arguments_have_their_own_globals(pool):
    pool.run("%%remote --on pool\ndef call(f): return meet() or meet(f())")
    pool.run(
        "def add(n):\n    main = __import__('__main__')\n"
        "    return main.meet() or main.meet(n + step)\n"
        "step = 1\nfirst = ipyray.remote(add, on=pool).remote(10)\n"
        "step = 2\nsecond = pool.call.remote(lambda: step)"
    )
    assert pool.value("[first.result(), second.result()]") == [11, 2]


def test_a_function_that_a_cell_defined_keeps_reading_the_last_value_sent(pool):
    pool.run("import math\nscale = 2")
    pool.run("%%remote --on pool\ndef root(n): return scale * math.sqrt(n)")
    assert pool.value("pool.root(9)") == 6
