"""Ranges to search, and a trial's calls to its sweep. The names and meanings are Ray Tune's.

Written in a `%%tune` cell, a range is replaced by the trial's value. Anywhere else it stays a
range, for the dict given to `--space`.
"""

import importlib
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from ipyray_runtime import errors as _errors
from ipyray_runtime.engine.private_tune_session import current as _current_session
from ipyray_runtime.sweeps import current as _current
from ipyray_runtime.sweeps.checkpoint import Checkpoint
from ipyray_runtime.sweeps.search_space import domains as _domains

if TYPE_CHECKING:
    import optuna

__all__ = [
    "Checkpoint",
    "choice",
    "get_checkpoint",
    "get_context",
    "grid_search",
    "lograndint",
    "loguniform",
    "qlograndint",
    "qloguniform",
    "qrandint",
    "qrandn",
    "quniform",
    "randint",
    "randn",
    "report",
    "sample_from",
    "trial",
    "uniform",
]


def uniform(lower: float, upper: float) -> Any:
    """A float between `lower` and `upper`."""
    return _domains.numeric("float", lower, upper)


def quniform(lower: float, upper: float, q: float) -> Any:
    """`uniform`, rounded to a multiple of `q`. Both ends can be drawn."""
    return _domains.numeric("float", lower, upper, q)


def loguniform(lower: float, upper: float, base: object = None) -> Any:
    """A float whose logarithm is uniform. `base` makes no difference."""
    return _domains.numeric("float", lower, upper, log=True)


def qloguniform(lower: float, upper: float, q: float, base: object = None) -> Any:
    """`loguniform`, rounded to a multiple of `q`. Both ends can be drawn."""
    return _domains.numeric("float", lower, upper, q, log=True)


def randint(lower: int, upper: int) -> Any:
    """An integer from `lower` up to, but without, `upper`."""
    return _domains.numeric("int", lower, upper)


def qrandint(lower: int, upper: int, q: int = 1) -> Any:
    """A multiple of `q` from `lower` to `upper`, which is included unless `q` is 1."""
    return _domains.numeric("int", lower, upper, q)


def lograndint(lower: int, upper: int, base: object = None) -> Any:
    """`randint` on a log scale."""
    return _domains.numeric("int", lower, upper, log=True)


def qlograndint(lower: int, upper: int, q: int, base: object = None) -> Any:
    """`qrandint` on a log scale."""
    return _domains.numeric("int", lower, upper, q, log=True)


def randn(mean: float = 0.0, sd: float = 1.0) -> Any:
    """A float from a normal distribution."""
    return _domains.numeric("normal", mean, sd)


def qrandn(mean: float, sd: float, q: float) -> Any:
    """`randn`, rounded to a multiple of `q`."""
    return _domains.numeric("normal", mean, sd, q)


def choice(categories: Iterable[Any]) -> Any:
    """One of any objects."""
    return _domains.Domain("choice", choices=_in_order(categories))


def grid_search(values: Iterable[Any]) -> Any:
    """Each of the values in turn, with every combination of the other grids."""
    return {"grid_search": list(_in_order(values))}


def sample_from(func: Callable[..., Any]) -> Any:
    """What `func(config)`, or `func()`, returns."""
    return _domains.Domain("function", function=func)


def report(
    metrics: Mapping[str, Any] | None = None, *, checkpoint: Any = None, **named: Any
) -> None:
    """Record results. The trial ends here if it is pruned or has reached `--stop`.

    Outside a trial it does nothing, so that the same function can be tried in the notebook.
    """
    if metrics is not None and not isinstance(metrics, Mapping):
        raise TypeError("name what you report: tune.report(loss=...) or tune.report({'loss': ...})")
    if session := _current_session():
        session.report({**(metrics or {}), **named}, checkpoint=checkpoint)


def get_checkpoint() -> Checkpoint | None:
    """The checkpoint from which this trial is to go on, if it was interrupted after one."""
    session = _current_session()
    return session.loaded_checkpoint if session else None


def get_context() -> _current.Context:
    """The trial's name, id, resources and a folder of its own to write in."""
    return _current.Context()


def trial() -> "optuna.Trial":
    """The running trial as Optuna's own, so that a cell can be `objective(tune.trial())`."""
    if not hasattr(type(session := _current_session()), "optuna_trial"):
        raise _errors.IpyrayError(
            "tune.trial() works in a trial of %%tune or ipyray.sweep, without --tuner. To try an "
            "objective in the notebook, give it an optuna.trial.FixedTrial."
        )
    running: optuna.Trial = session.optuna_trial
    return running


def _in_order(values: Iterable[Any]) -> tuple[Any, ...]:
    # A set of strings has another order in each process, and trials choose by position.
    return tuple(sorted(values, key=repr) if isinstance(values, set | frozenset) else values)


_RAYS_OWN = frozenset(
    {
        "Callback", "CheckpointConfig", "FailureConfig", "PlacementGroupFactory", "ResultGrid",
        "RunConfig", "Stopper", "Trainable", "TuneConfig", "Tuner", "register_env",
        "register_trainable", "registry", "schedulers", "search", "stopper", "with_parameters",
        "with_resources",
    }
)  # fmt: skip


def __getattr__(name: str) -> Any:
    if name in _RAYS_OWN:
        return getattr(importlib.import_module("ray.tune"), name)
    raise AttributeError(f"tune has no `{name}`; it has {', '.join(__all__)}", name=name)
