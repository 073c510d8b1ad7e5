"""What a sweep is asked to be: the flags of `%%tune`, which are keywords of `ipyray.sweep`."""

import dataclasses
import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from ipyray.flags import FlagOptions, ValueType, declare
from ipyray.flags.values import COUNT, DURATION, POSITIVE, VARIABLES, one_of
from ipyray.text import quantities
from ipyray_runtime.sweeps.commands import MOST_SAMPLES

MOST_SEEDS = 1_000
_MODES = {"minimize": "min", "minimise": "min", "maximize": "max", "maximise": "max"}


def _metric(value: object) -> str | list[str]:
    """Text is not split here: with one mode, a comma is part of the name."""
    if isinstance(value, list | tuple) and value:
        return [str(_metric(each)) for each in value]
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"{value!r} is not the name of a metric")
    return value.strip()


def _mode(value: object) -> Any:
    words = quantities.words(value)
    modes = [one_of(_MODES.get(word.lower(), word), "min", "max") for word in words]
    return modes if modes[1:] else modes[0]


def _samples(value: object) -> int | str:
    if str(value).strip().lower() in ("unlimited", "-1"):  # Ray Tune's spelling is -1.
        return "unlimited"
    if str(value)[:1].isalpha():
        return one_of(value, "unlimited", otherwise="a number")
    return quantities.at_most(MOST_SAMPLES)(value)


def _seed(value: object) -> int:
    try:
        return int(str(value))
    except ValueError:
        raise ValueError(f"{value!r} is not a whole number") from None


def _search(value: object) -> Any:
    if isinstance(value, str):
        return one_of(value, "random", "tpe", otherwise="an Optuna sampler, as in $sampler")
    return _of_optuna(value, "samplers", "BaseSampler")


def _scheduler(value: object) -> Any:
    if isinstance(value, str):
        names = ("asha", "hyperband", "median")
        return one_of(value, *names, otherwise="an Optuna pruner, as in $pruner")
    return _of_optuna(value, "pruners", "BasePruner")


def _space(value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"it must be a dict, not a {type(value).__name__}")
    return dict(value)


def _stop(value: object) -> dict[str, float]:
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


def _track(value: object) -> dict[str, str]:
    from ipyray.sweeps import trackers

    return trackers.places(value)


def _of_optuna(value: object, module: str, base: str) -> object:
    # Whoever has made one has imported Optuna.
    if isinstance(value, getattr(sys.modules.get(f"optuna.{module}"), base, ())):
        return value
    rays = type(value).__module__.startswith("ray.tune")
    advice = "; Ray Tune's own run in a Tuner, with --tuner" if rays else ""
    raise ValueError(f"a {type(value).__name__} is not one of optuna.{module}{advice}")


_MODE = ValueType(_mode, "min|max", "list")
_METRIC = ValueType(_metric, "KEY", "list")
_SCORE = ValueType(lambda value: one_of(value, "last", "best"), "last|best")
_EARLIER = ValueType(lambda value: value, "SWEEP", completes="variables")
_SAMPLES = ValueType(_samples, "N|unlimited")
_SEEDS = ValueType(quantities.at_most(MOST_SEEDS), "N")
_SPACE = ValueType(_space, "DICT", "variable", "variables")
_SEARCH = ValueType(_search, "random|tpe")
_SCHEDULER = ValueType(_scheduler, "asha|hyperband|median")
_TRACK = ValueType(_track, "mlflow|tensorboard|wandb", "list")
_STOP = ValueType(_stop, "key=value", "list")
# A function keeps keys of the dict that it returns, which need not be identifiers.
_KEPT = dataclasses.replace(
    VARIABLES, check_keyword=lambda it: quantities.words(it) if it else None
)


@dataclasses.dataclass(frozen=True)
class Options(FlagOptions):
    """None stands for an option that was not given."""

    name: str
    metric: str | Sequence[str] | None = declare(
        None, "--metric", "The reported key that scores a trial, or several: a,b.", _METRIC
    )
    mode: Literal["min", "max"] | Sequence[str] | None = declare(
        None, "--mode", "Whether lower or higher is better; one for each metric.", _MODE
    )
    score: Literal["last", "best"] = declare(
        "last", "--score", "Which of a trial's reports is its score.", _SCORE
    )
    samples: int | Literal["unlimited"] | None = declare(
        None, "--samples --num-samples", "Configs to draw, or repeats of a grid.", _SAMPLES
    )
    space: Mapping[str, Any] | None = declare(
        None, "--space --param-space", "A Ray Tune dict; the cell gets `config`.", _SPACE
    )
    search: object = declare("random", "--search --search-alg", "Or an Optuna $sampler.", _SEARCH)
    scheduler: object = declare("", "--scheduler", "Or an Optuna $pruner.", _SCHEDULER)
    grace: int = declare(0, "--grace --grace-period", "Prune no trial before this report.", COUNT)
    patience: int | None = declare(
        None, "--patience", "End the sweep after this many trials that are no better.", POSITIVE
    )
    unique: bool = declare(False, "--unique", "Never repeat a config; end when none is left.")
    from_: object = declare(
        None, "--from", "Inherit the trials of a sweep, an Optuna study or a DataFrame.", _EARLIER
    )
    concurrency: int | None = declare(
        None,
        "--concurrency --max-concurrent-trials",
        "Most trials at once; by default as many as fit.",
        POSITIVE,
    )
    seed: int | None = declare(
        None, "--seed", "Makes the search repeatable.", ValueType(_seed, "N")
    )
    seeds: int = declare(0, "--seeds", "Run each config with `seed` = 0 to N-1.", _SEEDS)
    budget: float | None = declare(
        None, "--budget --time-budget-s", "Stop the sweep after this long.", DURATION
    )
    retries: int | None = declare(
        None,
        "--retries --max-failures",
        "Further attempts at a trial that raises or dies. By default 2, after a death only.",
        COUNT,
    )
    stop: Mapping[str, float] = declare(
        {}, "--stop", "A trial is done once it reports this.", _STOP
    )
    keep: Sequence[str] | None = declare(
        None, "--keep", "Variables to store from the best trials.", _KEPT
    )
    track: Mapping[str, str] | None = declare(
        None, "--track", "Make each trial a run there; tool=PLACE says where.", _TRACK
    )
    tuner: bool = declare(
        False, "--tuner", "The cell ends in a ray.tune.Tuner, which Ray Tune itself runs."
    )
    resume: bool = declare(
        False, "--resume", "Continue the last run, with the code and inputs that it had."
    )
    fresh: bool = declare(False, "--fresh", "Start a new run although nothing has changed.")

    def objectives(self) -> dict[str, Any]:
        """The mode of each metric; for a Tuner both may be "". Raises ValueError at a conflict."""
        modes = [self.mode or ""] if isinstance(self.mode, str | None) else list(self.mode)
        if self.metric is None:
            numbered = [f"score_{place}" for place in range(len(modes))]
            names = numbered if modes[1:] else ["" if self.tuner else "score"]
        elif isinstance(self.metric, str) and not modes[1:]:
            names = [self.metric]
        else:
            names = quantities.words(self.metric)
        if len(set(names)) != len(names) or len(names) != len(modes):
            raise ValueError(
                f"--metric has {', '.join(names)} and --mode has {', '.join(modes)}: name each "
                "metric once, with a mode for each"
            )
        needs_one = {"--scheduler": self.scheduler, "--score best": self.score == "best"}
        for flag, given in (needs_one | {"--tuner": self.tuner}).items():
            if given and modes[1:]:
                raise ValueError(
                    f"{flag} compares trials by one metric, and this sweep has several"
                )
        return dict(zip(names, modes, strict=True))
