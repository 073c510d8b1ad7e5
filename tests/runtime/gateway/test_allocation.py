import asyncio
import time

import pytest

from ipyray_runtime.gateway import allocation as module
from ipyray_runtime.gateway.allocation import Allocation

HELD = ["the actor `model`"]


@pytest.fixture
def after(monkeypatch):
    """Checks an allocation some minutes after it began; gives its warning, and why it ends."""

    def after(minutes, *, left=10**6, idle_timeout=None, last_work=0, unread=False):
        allocation = Allocation()
        monkeypatch.setattr(module, "now", lambda: 0)
        asyncio.run(allocation.note("7", time.time() + left, 600, idle_timeout))
        monkeypatch.setattr(module, "now", lambda: 60 * minutes)
        why = allocation.check(60 * last_work, HELD, unread)
        return allocation.warning, why

    return after


def test_thirty_idle_minutes_end_it_after_a_warning_that_names_the_losses(after):
    assert after(24) == ("", "")
    warning, why = after(26)
    assert "within 5 minutes" in warning and HELD[0] in warning and not why
    assert "no work ran for 30 minutes" in after(31)[1]


def test_work_keeps_it(after):
    assert after(31, last_work=10) == ("", "")


def test_an_unread_result_keeps_it_unless_a_timeout_was_chosen(after):
    assert not after(31, unread=True)[1]
    assert after(3, unread=True, idle_timeout=120)[1]


def test_the_time_limits_warning_comes_ten_minutes_before(after):
    assert after(1, left=660) == ("", "")
    assert after(1, left=590)[0].endswith("Lost with it: the actor `model`.")
