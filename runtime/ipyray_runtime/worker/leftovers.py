"""Keeps what one run left in the process from the next: it is undone, or the worker retires."""

import atexit
import functools
import os
import sys
import threading
import time
import traceback
import weakref
from types import FrameType

from ipyray_runtime import import_hooks
from ipyray_runtime.engine import private_retire
from ipyray_runtime.log import logger
from ipyray_runtime.process_state import catalog, sources

# For a thread that was told to end, and has not had its turn yet.
_GRACE_SECONDS = 0.1

_started: "weakref.WeakKeyDictionary[threading.Thread, bool]" = weakref.WeakKeyDictionary()
retiring = threading.Event()


def retire() -> None:
    """This worker's run is its last."""
    retiring.set()
    private_retire.retire()


@functools.cache
def follow_threads() -> None:
    """Note from now on whether each thread is started by the user's code."""
    start = threading.Thread.start

    @functools.wraps(start)
    def start_and_note(thread: threading.Thread) -> None:
        if not import_hooks.is_importing():  # else it belongs to a module, as in any process
            _started[thread] = sources.is_users(sys._getframe(1).f_globals)
        start(thread)

    threading.Thread.start = start_and_note  # type: ignore[method-assign,assignment]


def check_threads() -> list[str]:
    """Retire if the run's code is still running in a thread. Returns notes."""
    deadline = time.monotonic() + _GRACE_SECONDS
    while (names := _busy_threads()) and time.monotonic() < deadline:
        time.sleep(0.005)
    if not names:
        return []
    retire()
    threading._register_atexit(_exit)  # type: ignore[attr-defined]
    listed = ", ".join(f"`{name}`" for name in names[:3]) + (" and more" if names[3:] else "")
    return [
        f"A thread outlived this cell ({listed}). It ends with its worker, and what it does from "
        "now on does not come back. Join it in the cell, or start it in an %%actor."
    ]


def _exit() -> None:
    """Called when Ray lets the worker go, before Python would wait for its threads."""
    atexit._run_exitfuncs()
    os._exit(0)


def _busy_threads() -> list[str]:
    names = []
    frames = sys._current_frames() if _started else {}
    frames.pop(threading.get_ident(), None)  # that cycle would keep the run's inputs
    for thread, by_user in list(_started.items()):
        frame = frames.get(thread.ident or 0)
        if thread.is_alive() and (by_user or (frame is not None and _works_for_user(frame))):
            names.append(thread.name)
    return names


def _works_for_user(innermost: FrameType) -> bool:
    return any(sources.is_users(frame.f_globals) for frame, _ in traceback.walk_stack(innermost))


def clean_libraries(*, returned: bool) -> list[str]:
    """Let each library's support undo what the run did. Returns notes."""
    notes = []
    for library in list(catalog.get().libraries):
        try:
            if library.after_run and (note := library.after_run(returned)):
                notes.append(note)
        except Exception:
            logger.exception("retiring, since a library could not be made clean")
            retire()
    return notes
