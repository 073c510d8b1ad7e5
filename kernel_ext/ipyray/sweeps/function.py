"""The Python counterpart of `%%tune`."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from ipyray.sweeps import options as read
from ipyray.sweeps.handle import Sweep
from ipyray.text import quantities
from ipyray_runtime.sweeps.trial_spec import FUNCTION

if TYPE_CHECKING:
    from optuna.pruners import BasePruner
    from optuna.samplers import BaseSampler


def sweep(
    function: Callable[[dict[str, Any]], Any],
    space: Mapping[str, Any],
    *,
    mode: Literal["min", "max"],
    metric: str = "score",
    name: str = "",
    samples: int = 1,
    search: "Literal['random', 'tpe'] | BaseSampler" = "random",
    scheduler: "Literal['asha', 'hyperband', 'median'] | BasePruner | None" = None,
    concurrency: int | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    timeout: quantities.Duration | None = None,
    budget: quantities.Duration | None = None,
    retries: int | None = None,
    stop: Mapping[str, float] | None = None,
    keep: Sequence[str] = (),
    cpus: float | None = None,
    gpus: float = 0,
    memory: quantities.Size = 0,
    resources: Mapping[str, float] | None = None,
    isolate: bool = False,
    pip: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    files: Sequence[str] = (),
    resume: bool = False,
    fresh: bool = False,
    wait: bool = True,
) -> Sweep:
    """The counterpart of `%%tune`: each trial calls `function(config)`.

    `name` is by default the function's. `keep` names keys of the dict that it returns.
    With `seeds`, `config["seed"]` is the trial's, unless the space has that key.

    >>> ipyray.sweep(train, {"lr": tune.loguniform(1e-4, 1)}, metric="loss", mode="min", samples=20)
    """
    from ipyray.api.options import checked, run_options_of
    from ipyray.cells.raised import register_cell
    from ipyray.cells.request import Code
    from ipyray.sweeps.launch import launch

    def optional(key: str, reader: Callable[[object], Any], value: object) -> Any:
        return None if value is None else checked(key, reader, value)

    if not callable(function):
        raise TypeError(f"ipyray.sweep needs a function, not {type(function).__name__}")
    if resume and fresh:
        raise ValueError("resume continues the last run and fresh starts a new one: choose one")
    own_name = getattr(function, "__name__", "")
    options = read.Options(
        name=str(name) or (own_name if own_name.isidentifier() else "sweep"),
        metric=checked("metric", read.metric, metric),
        mode=checked("mode", read.mode, mode),
        samples=checked("samples", read.samples, samples),
        space=checked("space", read.space, space),
        search=checked("search", read.search, search),
        scheduler=optional("scheduler", read.scheduler, scheduler) or "",
        seed=optional("seed", read.seed, seed),
        seeds=optional("seeds", read.seeds, seeds) or 0,
        stop=checked("stop", read.stop, stop or {}),
        concurrency=optional("concurrency", quantities.positive_count, concurrency),
        budget=optional("budget", quantities.duration, budget),
        retries=optional("retries", quantities.count, retries),
        keep=checked("keep", quantities.words, keep) if keep else None,
        resume=resume,
        fresh=fresh,
    )
    run_options = run_options_of(
        cpus, gpus, memory, resources, timeout, 0, "", isolate, pip, env, files
    )
    source = f"{FUNCTION}({'dict(seed=seed) | config' if seeds else 'config'})\n"
    code = Code(source, register_cell(None, source, source), hidden={FUNCTION: function})
    started = launch(code, options, run_options)
    return started.wait() if wait else started
