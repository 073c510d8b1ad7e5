"""An interrupt at any moment leaves all of a cell's changes or none, and says which."""

import pytest

pytestmark = pytest.mark.long

# `outcomes(start)` runs `start()` once for each function of ipyray's that is called after `begin`,
# with `presses` real SIGINTs at the start of that function's `nth` call.
PRESS = """
import os, random, signal, sys
import numpy as np

def reset():
    global w, log, bound, gone, value
    w, log, bound, gone, value = [np.zeros(20_000) for _ in range(3)], [], None, 0, None
    os.environ.pop("CHANGED", None)

def state():
    changed = [bool(a.all()) for a in w] + [log == [1], bound == 1, "gone" not in globals()]
    return changed + ["CHANGED" in os.environ, value == 7]

def traced(start, begin, point, presses):
    seen = []
    def trace(frame, event, arg):
        place = frame.f_globals.get("__name__", "") + "." + frame.f_code.co_name
        if place.startswith(WATCHED) and "<" not in place and (seen or place.endswith(begin)):
            seen.append((place, sum(it[0] == place for it in seen)))
            if seen[-1] == point:
                sys.settrace(None)
                for _ in range(presses):
                    signal.raise_signal(signal.SIGINT)
    sys.settrace(trace)
    try:
        start()
    finally:
        sys.settrace(None)
    return seen

WATCHED = tuple(
    "ipyray.cells.results.open ipyray.cells.results.failure ipyray.cells.results.show_notes "
    "ipyray_runtime.shipping.reader.load ipyray_runtime.shipping.memory.scatter "
    "ipyray_runtime.shipping.replies._patch ipyray_runtime.shipping.types.instances.rehash "
    "ipyray_runtime.process_state.notebook.apply_changes".split()
)

def outcomes(start, observe, prepare=reset, begin="results.open"):
    prepare()
    found = set()
    for number, point in enumerate(traced(start, begin, None, 0)):
        prepare()
        try:
            traced(start, begin, point, 1 + number % 3)
        except KeyboardInterrupt as interrupt:
            found.add((str(interrupt).split()[0], *set(observe())))
    return sorted(found)

def cell(line, body):
    return lambda: get_ipython().run_cell_magic("remote", line, body)

BODY = "for a in w: a += 1\\nlog.append(1)\\nbound = 1\\ndel gone\\nos.environ['CHANGED'] = '1'\\n7"
"""
ALL_OR_NONE = [["All", True], ["No", False]]


@pytest.fixture
def pressing(notebook):
    notebook.run(PRESS)
    yield notebook
    notebook.run("reset()")


def test_a_waited_cell(pressing):
    assert pressing.value("outcomes(cell('value', BODY), state)") == ALL_OR_NONE


def test_a_functions_arguments(pressing):
    pressing.run("def bump(arrays, log):\n    for a in arrays: a += 1\n    log.append(1)")
    outcomes = "outcomes(lambda: ipyray.remote(bump)(w, log), lambda: state()[:4])"
    assert pressing.value(outcomes) == ALL_OR_NONE


def test_a_map(pressing):
    start = "cell('value --map i=range(2) -o bound,log', 'bound = log = i\\ni')"
    observe = "lambda: [it == [0, 1] for it in (bound, log, value)]"
    assert pressing.value(f"outcomes({start}, {observe})") == ALL_OR_NONE


@pytest.mark.parametrize(
    ("line", "body", "observe"),
    [
        ("", "BODY", "state()[:6]"),
        ("--map i=range(2) -o bound,log", "'bound = log = i'", "[bound == [0, 1], log == [0, 1]]"),
    ],
    ids=["cell", "map"],
)
def test_a_pull(pressing, line, body, observe):
    pressing.run(f"def prepare():\n    reset()\n    cell('job --bg {line}', {body})()")
    outcomes = f"outcomes(lambda: job.pull(), lambda: {observe}, prepare)"
    assert pressing.value(outcomes) == ALL_OR_NONE


def test_an_interrupt_of_the_running_cell_says_that_its_changes_so_far_were_kept(notebook):
    notebook.run("import time\nlog = []")
    cell = notebook.submit("%%remote\nlog.append(1)\nprint('waiting')\ntime.sleep(900)")
    notebook.wait_until(lambda: cell.stdout)
    notebook.interrupt()
    assert notebook.finish(cell).message == "All that it had changed by then was kept."
    assert notebook.value("log") == [1]
