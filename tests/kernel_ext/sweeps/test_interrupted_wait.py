"""What an interrupt does to a waiting sweep, by what follows it."""

from types import SimpleNamespace as Has
from unittest import mock

import pytest

from ipyray import session
from ipyray.sweeps import waiting


@pytest.fixture
def shell(monkeypatch):
    shell, current = Has(kernel=None, exit_now=False), session.Session.__new__(session.Session)
    monkeypatch.setattr(session.Session, "shell", shell)
    monkeypatch.setattr(session, "current", lambda: current)
    return shell


def commands_after_an_interrupt(meanwhile):
    clock = Has(monotonic=iter([0, 0, 9]).__next__, sleep=meanwhile)
    with mock.patch.object(waiting, "remote") as remote, mock.patch.object(session, "time", clock):
        remote.client().clock = lambda: 0
        remote.status().live = False
        remote.existing_client().outage.return_value = ""
        with pytest.raises(KeyboardInterrupt), waiting.pausing_on_interrupt(mock.Mock()):
            raise KeyboardInterrupt
    return [call.args[2] for call in remote.command.call_args_list]


def test_an_interrupt_that_a_shutdown_follows_leaves_it_running(shell):
    assert commands_after_an_interrupt(lambda _: setattr(shell, "exit_now", True)) == []


@pytest.mark.usefixtures("shell")
@pytest.mark.parametrize("second", [None, KeyboardInterrupt])
def test_one_interrupt_or_two_pause_it(second):
    assert commands_after_an_interrupt(mock.Mock(side_effect=second)) == ["pause"]
