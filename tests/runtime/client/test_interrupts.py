import signal
import sys
import threading
import time

import pytest

from ipyray_runtime.client.interrupts import sparing_locks


class LockThatIsInterrupted:
    """The interrupt comes to the Condition's frame, just after the lock was taken."""

    def __init__(self):
        self.lock = threading.Lock()
        self.acquire, self.release = self.lock.acquire, self.lock.release

    def __enter__(self):
        self.lock.acquire()
        signal.getsignal(signal.SIGINT)(signal.SIGINT, sys._getframe(1))

    def __exit__(self, *_):
        self.lock.release()


def test_an_interrupt_leaves_no_lock_held_and_still_arrives():
    lock = LockThatIsInterrupted()
    with pytest.raises(KeyboardInterrupt), sparing_locks():
        with threading.Condition(lock):
            pass
        time.sleep(30)
    assert not lock.lock.locked()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
