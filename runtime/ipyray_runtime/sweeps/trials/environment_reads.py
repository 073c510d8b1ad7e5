"""Which environment variables a trial's code reads."""

import contextlib
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from ipyray_runtime.process_state import process
from ipyray_runtime.sweeps.trial_spec import variables_named


class EnvironmentReads:
    """Calls `found` with each name that is looked up, whether or not the variable is set.

    A copy of the whole environment looks up every name, and says nothing about which matter.
    Then, as when a program is started, only those that the cell mentions count.
    """

    def __init__(self, source: str, found: Callable[[str], None]) -> None:
        self._source = source
        self._found = found
        self._seen: set[str] = set()
        # Since the names were last listed: those not looked up yet, and those that have been.
        self._listed: set[str] = set()
        self._maybe_copied: set[str] = set()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """`os.getenv`, `get`, `in` and `os.environb` all come down to these two methods."""
        kind: Any = os._Environ
        get, iterate = kind.__getitem__, kind.__iter__

        def watched_get(environ: Any, key: Any) -> Any:
            if isinstance(key, str | bytes):
                self._look_up(os.fsdecode(key))
            return get(environ, key)

        def watched_iterate(environ: Any) -> Any:
            self._list({os.fsdecode(key) for key in iterate(environ)})
            self.handed_on()
            return iterate(environ)

        kind.__getitem__, kind.__iter__ = watched_get, watched_iterate
        try:
            yield
        finally:
            kind.__getitem__, kind.__iter__ = get, iterate
            self._list(set())

    def handed_on(self) -> None:
        """The whole environment has gone where its reads cannot be seen."""
        for name in variables_named(self._source):
            self._count(name)

    def _list(self, names: set[str]) -> None:
        picked, self._maybe_copied, self._listed = self._maybe_copied, set(), names
        for name in list(picked):
            self._count(name)

    def _look_up(self, name: str) -> None:
        counts = name not in self._seen and not _is_importing_library()
        if name in self._listed:
            self._listed.discard(name)
            if not self._listed:
                self._maybe_copied.clear()
            elif counts:
                self._maybe_copied.add(name)
        elif counts:
            self._count(name)

    def _count(self, name: str) -> None:
        if name not in self._seen:
            self._seen.add(name)
            if not process.stays(os.fsencode(name)):
                self._found(name)


def _is_importing_library() -> bool:
    """A warm worker would not import it again, and libraries set such variables in kernels too."""
    return any(
        frame.f_code.co_name == "<module>"
        and frame.f_back is not None
        and frame.f_back.f_globals.get("__name__") == "importlib._bootstrap"
        and process.place_of(frame.f_code.co_filename) in (process.STDLIB, process.PACKAGES)
        for frame, _ in traceback.walk_stack(sys._getframe())
    )
