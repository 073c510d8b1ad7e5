"""`tuner`: a Ray Tune `Tuner` as a sweep, as `%%tune --tuner` runs one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from ipyray.cells.raised import register_cell
from ipyray.cells.request import Code
from ipyray.flags.run import RunOptions, check_variables
from ipyray.sweeps.handle import Sweep
from ipyray.sweeps.launch import launch
from ipyray.sweeps.options import Options
from ipyray_runtime.sweeps.trial_spec import FUNCTION


def tuner(
    build: Callable[[], object],
    *,
    metric: str | None = None,
    mode: Literal["min", "max"] | None = None,
    name: str = "",
    seed: int | None = None,
    track: str | Sequence[str] | Mapping[str, str] | None = None,
    inputs: Sequence[str] = (),
    pip: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    files: Sequence[str] = (),
    force: bool = False,
    resume: bool = False,
    fresh: bool = False,
    wait: bool = True,
) -> Sweep:
    """The counterpart of `%%tune --tuner`: Ray Tune runs the `Tuner` that `build()` returns.

    `build` is called on the cluster, and again when the sweep is resumed. `metric` and `mode` are
    by default the Tuner's own, and `name` is the function's.

    >>> ipyray.tuner(lambda: tune.Tuner(train, param_space=space), metric="loss", mode="min")
    """
    if not callable(build):
        raise TypeError(
            "ipyray.tuner needs a function that makes the Tuner, as in `lambda: Tuner(...)`, "
            f"not a {type(build).__name__}"
        )
    if resume and fresh:
        raise ValueError("resume continues the last run and fresh starts a new one: choose one")
    own_name = getattr(build, "__name__", "")
    name = str(name) or (own_name if own_name.isidentifier() else "tuner")
    options = Options.from_keywords("tune", tuner, locals(), name=name, tuner=True)
    run_options = RunOptions.from_keywords("tune", tuner, locals())
    also = check_variables("inputs", inputs)
    source = f"{FUNCTION}()\n"
    code = Code(source, register_cell(None, source, source), hidden={FUNCTION: build}, also=also)
    started = launch(code, options, run_options)
    return started.wait() if wait else started
