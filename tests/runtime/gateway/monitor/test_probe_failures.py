"""A probe that keeps failing leaves a trace, and does not flood the log or the record."""

from logging.handlers import BufferingHandler

import pytest

from ipyray_runtime.gateway.monitor.recorder import Recorder
from ipyray_runtime.log import logger
from ipyray_runtime.record import events as ev
from ipyray_runtime.record.facts import NoAnswer
from ipyray_runtime.record.probe_log import log_failure, may_fail


@pytest.fixture
def logged(monkeypatch):
    handler = BufferingHandler(1000)
    monkeypatch.setattr(logger, "handlers", [handler])
    log_failure.cache_clear()
    return handler.buffer


def test_a_foreseen_failure_is_logged_once(logged):
    for _ in range(50):
        with may_fail("a ping", NoAnswer):
            raise NoAnswer("too slow")
    assert [line.getMessage() for line in logged] == ["a ping failed: NoAnswer('too slow')"]


def test_an_error_that_was_not_named_passes():
    with pytest.raises(KeyError), may_fail("a ping", NoAnswer):
        raise KeyError


def test_each_class_of_unforeseen_error_gets_one_traceback(logged):
    @may_fail("recording")
    def record(error):
        raise error

    for error in [KeyError, ValueError] * 20:
        record(error)
    assert [line.exc_info[0] for line in logged] == [KeyError, ValueError]


def test_a_failing_probe_is_recorded_and_logged_once_for_each_node(logged, tmp_path):
    recorder = Recorder(tmp_path)
    for node in "ab" * 20:
        recorder.probe_failed("usage", NoAnswer("no agent"), node)
    assert [one.node for one in recorder.history().all(ev.ProbeFailed)] == ["a", "b"]
    assert len(logged) == 2


def test_reading_a_sound_record_logs_nothing(logged, tmp_path):
    Recorder(tmp_path).add(ev.ControlBack())
    assert Recorder(tmp_path).history().has(ev.ControlBack)
    assert not logged
