"""Makes `ray.tune.report`, `get_checkpoint` and `get_context` reach one of our trials.

All three read one private global. Importing Ray Tune takes seconds, so nothing here does:
the global is set if the user's code has imported its module, or at the moment that it does.
"""

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any

_MODULE = "ray.train._internal.session"
_standing_in: list[object] = []


def installed() -> Any:
    return getattr(sys.modules.get(_MODULE), "_session", None)


def current() -> Any:
    """The trial that this process runs, if any: ours, or one of Ray Tune's own controller.

    One per process, not per thread: a training library may report from a thread of its own.
    """
    return _standing_in[-1] if _standing_in else installed()


@contextlib.contextmanager
def standing_in(session: object) -> Iterator[None]:
    """`session` needs `report`, `loaded_checkpoint`, the `trial_*` names and no `world_rank`."""
    _watch_for_import()
    earlier = installed()
    _standing_in.append(session)
    try:
        _install(session)
        yield
    finally:
        _standing_in.pop()
        _install(earlier)


def _install(session: object) -> None:
    if module := sys.modules.get(_MODULE):
        vars(module)["_session"] = session


@functools.cache
def _watch_for_import() -> None:
    from ipyray_runtime.import_hooks import when_imported

    when_imported(_MODULE, lambda _: _install(_standing_in[-1]) if _standing_in else None)
