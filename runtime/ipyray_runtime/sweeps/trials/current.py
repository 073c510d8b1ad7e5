"""The trial that this process is running, as `tune.report` and its siblings find it.

One per process, not per thread: a training library may report from a thread of its own.
"""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ipyray_runtime.engine import private_tune_session

if TYPE_CHECKING:
    from ipyray_runtime.sweeps.trials.running import RunningTrial

_trial: "RunningTrial | None" = None


def trial() -> "RunningTrial | None":
    return _trial


def ray_session() -> Any:
    """The session of a trial that Ray Tune's own controller runs in this process, if any."""
    return private_tune_session.installed()


def session() -> Any:
    return _trial or ray_session()


@contextlib.contextmanager
def running(new: "RunningTrial") -> Iterator[None]:
    global _trial
    earlier, _trial = _trial, new
    try:
        with private_tune_session.standing_in(new):
            yield
    finally:
        _trial = earlier


class Context:
    """What `tune.get_context()` returns. Outside a trial, each answer is None."""

    def get_experiment_name(self) -> str | None:
        return getattr(session(), "experiment_name", None)

    def get_trial_name(self) -> str | None:
        return getattr(session(), "trial_name", None)

    def get_trial_id(self) -> str | None:
        return getattr(session(), "trial_id", None)

    def get_trial_dir(self) -> str | None:
        """A folder that no other trial writes in."""
        return getattr(session(), "trial_dir", None)

    def get_trial_resources(self) -> Any:
        return getattr(session(), "trial_resources", None)
