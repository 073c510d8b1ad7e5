"""What a sweep is asked to be, and the readers that check each option for magic and function."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, Literal

from ipyray.text import quantities

MOST_SAMPLES = 1_000_000
MOST_SEEDS = 1_000
_MODES = {"minimize": "min", "minimise": "min", "maximize": "max", "maximise": "max"}


@dataclass(frozen=True)
class Options:
    """None stands for an option that was not given."""

    name: str
    metric: str | None = None
    mode: Literal["min", "max"] | None = None
    samples: int | None = None
    space: Mapping[str, Any] | None = None
    search: Any = "random"
    scheduler: Any = ""
    seed: int | None = None
    seeds: int = 0
    stop: Mapping[str, float] = field(default_factory=dict)
    concurrency: int | None = None
    budget: float | None = None
    retries: int | None = None
    keep: Sequence[str] | None = None
    resume: bool = False
    fresh: bool = False
    tuner: bool = False


def metric(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"{value!r} is not the name of a metric")
    return value.strip()


def mode(value: object) -> Any:
    return _one_of(_MODES.get(str(value).lower(), value), "min", "max")


def samples(value: object) -> int:
    return _at_most(quantities.positive_count(value), MOST_SAMPLES)


def seeds(value: object) -> int:
    return _at_most(quantities.positive_count(value), MOST_SEEDS)


def seed(value: object) -> int:
    try:
        return int(str(value))
    except ValueError:
        raise ValueError(f"{value!r} is not a whole number") from None


def search(value: object) -> Any:
    if isinstance(value, str):
        return _one_of(value, "random", "tpe", otherwise="an Optuna sampler, as in $sampler")
    return _of_optuna(value, "samplers", "BaseSampler")


def scheduler(value: object) -> Any:
    if isinstance(value, str):
        names = ("asha", "hyperband", "median")
        return _one_of(value, *names, otherwise="an Optuna pruner, as in $pruner")
    return _of_optuna(value, "pruners", "BasePruner")


def space(value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"it must be a dict, not a {type(value).__name__}")
    return dict(value)


def stop(value: object) -> dict[str, float]:
    """A mapping, or `key=value,other=value`."""
    if isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        pairs = [word.partition("=")[::2] for word in quantities.words(value)]
    limits = {}
    for key, limit in pairs:
        try:
            limits[str(key).strip()] = number = float(limit)
        except (TypeError, ValueError):
            number = math.nan
        if math.isnan(number) or not str(key).strip() or str(key)[-1] in "<>":
            raise ValueError(f"`{key}` needs the form key=number, as in training_iteration=20")
    return limits


def _at_most(count: int, most: int) -> int:
    if count > most:
        raise ValueError(f"it can be {most:,} at most")
    return count


def _one_of(value: object, *names: str, otherwise: str = "") -> str:
    if (word := str(value).strip().lower()) in names:
        return word
    near = get_close_matches(word, names, n=1)
    known = ", ".join(names) + (f", or {otherwise}" if otherwise else "")
    raise ValueError(
        f"`{value}` is none of {known}" + (f"; did you mean `{near[0]}`?" if near else "")
    )


def _of_optuna(value: object, module: str, base: str) -> object:
    # Whoever has made one has imported Optuna.
    if isinstance(value, getattr(sys.modules.get(f"optuna.{module}"), base, ())):
        return value
    rays = type(value).__module__.startswith("ray.tune")
    advice = "; Ray Tune's own run in a Tuner, with --tuner" if rays else ""
    raise ValueError(f"a {type(value).__name__} is not one of optuna.{module}{advice}")
