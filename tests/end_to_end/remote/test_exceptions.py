import re
from pathlib import Path

import pytest

from tests.harness import packages_in


def frames(cell):
    return re.findall(r"^(?:Cell|File) .*", cell.traceback, re.MULTILINE)


def has_ray(notebook):
    return notebook.value("'ray' in __import__('sys').modules")


def test_the_traceback_is_the_cells_own(notebook):
    notebook.run("def ratio(a, b):\n    return a / b")
    number = notebook.value("len(In)")
    cell = notebook.fails("%%remote\n\nbefore = 1\nratio(before, 0)", "ZeroDivisionError")
    assert [frame.partition(", in ")[0] for frame in frames(cell)] == [
        f"Cell In[{number}], line 4",
        f"Cell In[{number - 2}], line 2",
    ]
    assert "----> 4 ratio(before, 0)" in cell.traceback
    assert "----> 2     return a / b" in cell.traceback
    assert cell.stderr == ""
    assert notebook.value("before") == 1


@pytest.mark.parametrize(
    "code",
    [
        "import asyncio\nawait asyncio.sleep(0)\nint('x')",
        "%time int('x')",
        "import broken",
        "import ray\nray.get(ray.remote(lambda: int('x')).remote())",
    ],
)
def test_no_machinery_shows(notebook, code):
    Path(notebook.folder, "broken.py").write_text("int('x')\n")
    had_ray = has_ray(notebook)
    cell = notebook.fails(f"%%remote\n{code}", "ValueError")
    assert frames(cell)[0].startswith("Cell In[")
    machinery = ("ipyray", "ipyray_runtime", "ray", "grpc", "asyncio", "importlib")
    assert packages_in(cell.traceback, machinery) == []
    assert "<frozen importlib" not in cell.traceback
    assert "run_cell_magic" not in cell.traceback
    assert has_ray(notebook) == had_ray or "import ray" in code


def test_a_handles_error_shows_the_calling_line_and_the_actors(notebook):
    notebook.run("%%actor till\ndef pay(amount):\n    raise KeyError(amount)")
    cell = notebook.fails("till.pay(3)", "KeyError")
    assert len(frames(cell)) == 2
    assert "----> 1 till.pay(3)" in cell.traceback
    assert "----> 3     raise KeyError(amount)" in cell.traceback


def test_an_exception_that_defeats_pickle_keeps_its_type(notebook):
    notebook.run("""
class BadRow(Exception):
    def __init__(self, row, why): super().__init__(f"row {row}: {why}")
""")
    cell = notebook.fails('%%remote\nraise BadRow(12, "no price")', "BadRow")
    assert cell.message == "row 12: no price"
    assert 'raise BadRow(12, "no price")' in cell.traceback
    assert notebook.value("type(__import__('sys').last_value) is BadRow")


def test_exceptions_of_many_kinds_come_back_as_they_were(notebook):
    notebook.run("""
import dataclasses, json, subprocess, threading, urllib.error
import numpy as np

@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int
class Busy(ValueError, OSError):
    def __init__(self, *, path):
        super().__init__("busy")
        self.path = path
class Twice(Exception):
    def __init__(self, name): super().__init__(f"no {name}")

def throw(error):
    raise error
causes = [
    (lambda: throw(Frozen(3)), "code"),
    (lambda: throw(Busy(path="p")), "path"),
    (lambda: throw(Twice("x")), "args"),
    (lambda: throw(StopIteration(5)), "value"),
    (lambda: throw(SystemExit(3)), "code"),
    (lambda: throw(urllib.error.HTTPError("u", 404, "gone", {}, None)), "code"),
    (lambda: open("/no/such/file"), "filename"),
    (lambda: b"\\xff".decode(), "start"),
    (lambda: json.loads("{"), "pos"),
    (lambda: compile("1 +", "f.py", "exec"), "offset"),
    (lambda: __import__("no_such_module"), "name"),
    (lambda: threading.nothing, "name"),
    (lambda: {}["key"], "args"),
    (lambda: np.zeros(2).sum(axis=3), "axis"),
    (lambda: subprocess.run("false", check=True), "returncode"),
]
def outcome(call, attribute):
    try:
        call()
    except BaseException as error:
        return type(error), str(error), getattr(error, attribute)
for cause, attribute in causes:
    local = outcome(cause, attribute)
    remote = outcome(lambda: get_ipython().run_line_magic("remote", "cause()"), attribute)
    assert remote == local, (remote, local)
""")


def test_causes_notes_groups_and_unpicklable_attributes(notebook):
    notebook.attempt("""%%remote
import threading
class Held(Exception): pass
try:
    {}["inner"]
except KeyError as cause:
    held = Held("locked", threading.Lock())
    held.add_note("a note")
    raise ExceptionGroup("several", [held, TypeError("wrong")]) from cause
""")
    notebook.run("""
import sys, traceback
group = sys.last_value
first, second = group.exceptions
assert (type(group), group.message, type(second)) == (ExceptionGroup, "several", TypeError)
assert type(first) is Held and first.__notes__ == ["a note"]
assert str(first).startswith("('locked', <unlocked _thread.lock")
[frame] = traceback.extract_tb(group.__cause__.__traceback__)
assert (frame.lineno, frame.line) == (5, '{}["inner"]')
""")


def test_a_class_that_only_the_worker_has_keeps_its_name(notebook):
    cell = notebook.fails(
        "%%remote\nraise __import__('ray').exceptions.GetTimeoutError('late')",
        "GetTimeoutError",
    )
    assert cell.message == "late"
    assert notebook.value("isinstance(__import__('sys').last_value, TimeoutError)")


def test_a_syntax_error_that_only_compiling_finds_names_its_line(notebook):
    assert "line 3" in notebook.fails("%%remote\nx = 1\nreturn x", "SyntaxError").traceback


@pytest.mark.long
def test_runaway_recursion_is_reported(notebook):
    cell = notebook.fails("%%remote\ndef down():\n    down()\ndown()", "RecursionError")
    assert "in down()" in cell.traceback


@pytest.mark.parametrize(
    "call", ["input('name?')", "__import__('getpass').getpass()", "breakpoint()"]
)
def test_asking_for_input_fails_at_once(notebook, call):
    assert "A remote cell cannot" in notebook.fails(f"%%remote\n{call}", "RuntimeError").message


def test_exit_ends_the_cell_and_not_the_worker(notebook):
    cell = notebook.fails("%%remote\nimport sys\nreached = True\nsys.exit(3)", "SystemExit")
    assert cell.message == "3"
    assert notebook.value("reached")


def test_a_returned_function_has_its_source(notebook):
    notebook.run("%%remote\ndef double(x):\n    return 2 * x")
    assert notebook.value("__import__('inspect').getsource(double)") == (
        "def double(x):\n    return 2 * x\n"
    )


def debug(notebook, code, commands):
    """Run a cell that opens the debugger, and type the commands."""
    typed, shown = iter(commands), []

    def answer(_):
        notebook.client.input(next(typed))

    def take(message):
        if message["msg_type"] == "stream":
            shown.append(message["content"]["text"])

    notebook.client.execute_interactive(
        code,
        allow_stdin=True,
        stop_on_error=False,
        stdin_hook=answer,
        output_hook=take,
        timeout=120,
    )
    return re.sub(r"\x1b\[[\d;]*m", "", "".join(shown))


def test_debug_opens_the_remote_frame_and_holds_no_worker(notebook):
    notebook.fails(
        """%%remote --cpus 2
import threading
def fit(rate):
    weights, large, lock = [1.5, 2.5], bytes(10**8), threading.Lock()
    return weights[0] / rate
chosen = 0
fit(chosen)
""",
        "ZeroDivisionError",
    )
    notebook.run("%%remote --cpus 2 --timeout 60\nchosen = 'changed since'")
    commands = ["p sum(weights), rate", "p large", "p lock", "up", "p 'was', chosen", "quit"]
    shown = debug(notebook, "%debug", commands)
    assert "return weights[0] / rate" in shown
    assert "(4.0, 0)" in shown
    assert "<bytes of length 100,000,000, left on the worker: too large" in shown
    assert "<lock, left on the worker: it cannot be pickled>" in shown
    assert "('was', 0)" in shown


def test_pdb_opens_it_by_itself(notebook):
    notebook.run("%pdb on")
    try:
        shown = debug(notebook, "%%remote\n(lambda n: 1 / n)(0)", ["p 'n is', n", "quit"])
    finally:
        notebook.run("%pdb off")
    assert "('n is', 0)" in shown
