import signal

import pytest

from ipyray.cells import applying
from ipyray.cells.applying import Applying
from ipyray_runtime import shipping
from ipyray_runtime.shipping.types import functions
from tests.runtime.shipping.trip import Notebook, Ref


def press_twice(steps):
    guard = Applying()
    with guard, guard.uninterrupted():
        for step in range(2):
            signal.raise_signal(signal.SIGINT)
            steps.append(step)


def test_interrupts_wait_for_the_step():
    steps = []
    with pytest.raises(KeyboardInterrupt, match=applying.ALL_APPLIED):
        press_twice(steps)
    assert steps == [0, 1]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_handler_of_the_users_runs_once_afterwards():
    steps = []
    before = signal.signal(signal.SIGINT, lambda *_: steps.append("handled"))
    try:
        press_twice(steps)
    finally:
        signal.signal(signal.SIGINT, before)
    assert steps == [0, 1, "handled"]


def test_a_step_that_does_not_end_can_be_given_up(monkeypatch):
    monkeypatch.setattr(applying, "_HOLD_SECONDS", 0)
    steps = []
    with pytest.raises(KeyboardInterrupt, match=applying.SOME_APPLIED):
        press_twice(steps)
    assert steps == [0]


def test_a_class_whose_loading_was_interrupted_is_whole_at_the_next_pull(monkeypatch):
    notebook = Notebook("log = []")
    reply = notebook.send("class A:\n def f(self): return 1\nlog.append(A())", detached=True)
    job = shipping.Detached(reply, notebook.names, Ref)
    with monkeypatch.context() as patch:
        patch.setattr(functions, "_make_function", lambda *_: signal.raise_signal(signal.SIGINT))
        # The traceback is held, as a notebook holds its last one, and with it the empty class.
        with pytest.raises(KeyboardInterrupt) as _held:
            job.open(notebook.inputs).load()
    assert notebook["log"] == []
    job.open(notebook.inputs).apply()
    assert notebook.local("log[0].f()") == 1
