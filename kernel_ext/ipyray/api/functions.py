"""`remote`, `actor` and `sweep`: a function on the cluster, as a magic runs a cell there.

A keyword is checked by the flag of its name.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, ParamSpec, TypeVar, cast

from ipyray import session
from ipyray.api.actors import define, target_in
from ipyray.cells.raised import register_cell
from ipyray.cells.request import Code
from ipyray.flags.run import IN_AN_ACTOR, ActorOptions, RunOptions, check_variables
from ipyray.handles.actor import Actor
from ipyray.handles.job import Job
from ipyray.handles.ref import Ref, ref_to
from ipyray.handles.submission import RunTarget, Submission
from ipyray.sweeps.handle import Sweep
from ipyray.sweeps.options import Options
from ipyray.text import quantities
from ipyray_runtime.protocol import CALL_ARGUMENTS, CALL_FUNCTION, CALL_ITEM, CALL_ITEMS
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.sweeps.trial_spec import FUNCTION

if TYPE_CHECKING:
    from optuna import Study
    from optuna.pruners import BasePruner
    from optuna.samplers import BaseSampler
    from pandas import DataFrame

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class RemoteFunction(Generic[Parameters, Result]):
    """What `ipyray.remote` returns. Calling it runs the function on a worker, and waits."""

    _inputs: Sequence[str] = ()
    _outputs: Sequence[str] = ()

    def __init__(
        self,
        function: Callable[Parameters, Result],
        run_options: RunOptions,
        name: str,
        on: Actor | str | None,
        inputs: Sequence[str] = (),
        outputs: Sequence[str] = (),
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._placing = run_options  # stored sweeps have it under this name
        self._name = name
        self._on = on
        # Only where given: stored sweeps' digests are of functions without them.
        if inputs:
            self._inputs = inputs
        if outputs:
            self._outputs = outputs

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if session.is_worker():
            return self._function(*args, **kwargs)
        return cast(Result, self._submission(args, kwargs).wait().unwrap())

    def remote(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Job[Result]:
        """Start it in the background, like `--bg`."""
        return self._submission(args, kwargs, background=True).start()

    def keep(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Ref[Result]:
        """Run it, and leave its result on the cluster, like `--keep`.

        On a group of replicas, it gives a list with a Ref for each.
        """
        name = self._name or getattr(self._function, "__name__", "result")
        submission = self._submission(args, kwargs, keep=[name])
        result = submission.wait()
        result.unwrap()
        cluster = submission.request.connection.cluster.id
        refs = [ref_to(cluster, ending.kept[0]) for ending in result.endings]
        return cast(Ref[Result], refs if submission.target.group else refs[0])

    def map(self, items: Iterable[Any], /, *args: Any, **kwargs: Any) -> list[Result]:
        """Run `function(item, *args, **kwargs)` for each item, like `--map`."""
        target = RunTarget(item_name=CALL_ITEM, items=items)
        return cast(list[Result], self._submission(args, kwargs, target).wait().unwrap())

    def map_remote(self, items: Iterable[Any], /, *args: Any, **kwargs: Any) -> Job[list[Result]]:
        """Start a map in the background. Its `results()` survive an item that fails."""
        target = RunTarget(item_name=CALL_ITEM, items=items)
        return self._submission(args, kwargs, target, background=True).start()

    def starmap(self, items: Iterable[Iterable[Any]], /, *args: Any, **kwargs: Any) -> list[Result]:
        """Run `function(*item, *args, **kwargs)` for each item, like `--map` given twice.

        >>> ipyray.remote(pow).starmap(zip([2, 3], [5, 2]))
        [32, 9]
        """
        return cast(list[Result], self._submission(args, kwargs, _spread(items)).wait().unwrap())

    def starmap_remote(
        self, items: Iterable[Iterable[Any]], /, *args: Any, **kwargs: Any
    ) -> Job[list[Result]]:
        """Start a starmap in the background."""
        return self._submission(args, kwargs, _spread(items), background=True).start()

    def each_node(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> list[Result]:
        """Run it once on every node, like `--each-node`."""
        return cast(
            list[Result], self._submission(args, kwargs, RunTarget(each_node=True)).wait().unwrap()
        )

    def dry_run(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> dict[str, int]:
        """The bytes that a call would send, by input and the largest first, like `--dry-run`.

        It runs nothing, and needs no cluster.
        """
        sizes = _call_of(self._function, args, kwargs, self._inputs).pack().sizes
        titles = {CALL_FUNCTION: "(function)", CALL_ARGUMENTS: "(arguments)"}
        largest = sorted(sizes, key=lambda name: -sizes[name])
        return {titles.get(name, name): sizes[name] for name in largest}

    def _submission(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        target: RunTarget | None = None,
        *,
        background: bool = False,
        keep: Sequence[str] = (),
    ) -> Submission:
        if self._on is None:
            connection = session.current().connection()
        elif target:
            raise ValueError(
                "a function that runs `on` an actor cannot be spread over items or nodes"
            )
        else:
            connection, _, target = target_in(self._on)
        code, target = _call_of(self._function, args, kwargs, self._inputs), target or RunTarget()
        return Submission(
            connection,
            code,
            self._placing,
            target,
            name=self._name,
            background=background,
            only=self._outputs,
            keep=keep,
        )


def remote(
    function: Callable[Parameters, Result],
    *,
    name: str = "",
    cpus: float | None = None,
    gpus: float = 0,
    gpu_type: str = "",
    memory: quantities.Size = 0,
    resources: Mapping[str, float] | None = None,
    timeout: quantities.Duration | None = None,
    retries: int = 0,
    node: str = "",
    isolate: bool = False,
    on: Actor | str | None = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    pip: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    files: Sequence[str] = (),
    force: bool = False,
) -> RemoteFunction[Parameters, Result]:
    """The counterpart of `%%remote`. Changes to arguments and globals come back, as from a cell.

    `name` is the one by which `ipyray.get` finds a job or a kept result in a later kernel.
    `inputs` names global variables that analysis cannot see, as in `eval`. With `outputs`, only
    those global variables come back, and the result.

    >>> ipyray.remote(train, cpus=2)(model, epochs=3)
    >>> ipyray.remote(score).map(range(100))
    """
    if not callable(function):
        raise TypeError(f"ipyray.remote needs a function, not {type(function).__name__}")
    run_options = RunOptions.from_keywords("remote", remote, locals())
    applying = {key: getattr(run_options, key) for key in IN_AN_ACTOR}
    if on is not None and run_options != RunOptions(**applying):
        raise ValueError("with `on`, the actor's process runs it: only timeout and files apply")
    named = check_variables("inputs", inputs), check_variables("outputs", outputs)
    return RemoteFunction(function, run_options, name, on, *named)


def actor(
    factory: Callable[Parameters, object],
    *,
    name: str | None = None,
    cpus: float = 0,
    gpus: float = 0,
    gpu_type: str = "",
    memory: quantities.Size = 0,
    resources: Mapping[str, float] | None = None,
    replicas: int | None = None,
    restarts: int = 0,
    concurrency: int = 1,
    keep_state: bool = False,
    torchrun: bool = False,
    timeout: quantities.Duration | None = None,
    node: str = "",
    inputs: Sequence[str] = (),
    pip: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    files: Sequence[str] = (),
    force: bool = False,
) -> Callable[Parameters, Actor]:
    """The counterpart of `%%actor`: a class or function, made to build its object in an actor.

    The actor's name is the factory's unless given, and a second actor of one name replaces
    the first. `inputs` is as for `remote`.

    >>> counter = ipyray.actor(Counter, name="counter")(start=10)
    >>> counter.add(2)
    12
    """
    run_options = RunOptions.from_keywords("actor", actor, locals())
    options = ActorOptions.from_keywords("actor", actor, locals())
    also = check_variables("inputs", inputs)

    def create(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Actor:
        code = _call_of(factory, args, kwargs, also)
        return define(name or getattr(factory, "__name__", "actor"), code, run_options, options)

    return create


def sweep(
    function: Callable[[dict[str, Any]], Any],
    space: Mapping[str, Any],
    *,
    mode: Literal["min", "max"] | Sequence[Literal["min", "max"]],
    metric: str | Sequence[str] = "score",
    score: Literal["last", "best"] = "last",
    name: str = "",
    samples: int | Literal["unlimited"] | None = None,
    search: "Literal['random', 'tpe'] | BaseSampler" = "random",
    scheduler: "Literal['asha', 'hyperband', 'median'] | BasePruner | None" = None,
    grace: int = 0,
    patience: int | None = None,
    unique: bool = False,
    from_: "Sweep | Study | DataFrame | str | None" = None,
    concurrency: int | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    timeout: quantities.Duration | None = None,
    budget: quantities.Duration | None = None,
    retries: int | None = None,
    stop: Mapping[str, float] | None = None,
    keep: Sequence[str] = (),
    track: str | Sequence[str] | Mapping[str, str] | None = None,
    cpus: float | None = None,
    gpus: float = 0,
    gpu_type: str = "",
    memory: quantities.Size = 0,
    resources: Mapping[str, float] | None = None,
    isolate: bool = False,
    inputs: Sequence[str] = (),
    pip: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    files: Sequence[str] = (),
    force: bool = False,
    resume: bool = False,
    fresh: bool = False,
    wait: bool = True,
) -> Sweep:
    """The counterpart of `%%tune`: each trial calls `function(config)`.

    `name` is by default the function's. `keep` names keys of the dict that it returns.
    With `seeds`, `config["seed"]` is the trial's, unless the space has that key.
    `inputs` is as for `remote`.

    >>> ipyray.sweep(train, {"lr": tune.loguniform(1e-4, 1)}, metric="loss", mode="min", samples=20)
    """
    from ipyray.sweeps.launch import launch

    if not callable(function):
        raise TypeError(f"ipyray.sweep needs a function, not {type(function).__name__}")
    if resume and fresh:
        raise ValueError("resume continues the last run and fresh starts a new one: choose one")
    own_name = getattr(function, "__name__", "")
    name = str(name) or (own_name if own_name.isidentifier() else "sweep")
    options = Options.from_keywords("tune", sweep, locals(), name=name)
    if metric == "score" and isinstance(options.mode, list):
        options = dataclasses.replace(options, metric=None)
    run_options = RunOptions.from_keywords("tune", sweep, locals())
    source = f"{FUNCTION}({'dict(seed=seed) | config' if seeds else 'config'})\n"
    filename, also = register_cell(None, source, source), check_variables("inputs", inputs)
    code = Code(source, filename, hidden={FUNCTION: function}, also=also)
    started = launch(code, options, run_options)
    return started.wait() if wait else started


def _spread(items: Iterable[Iterable[Any]]) -> RunTarget:
    def arguments(index: int, item: Iterable[Any]) -> tuple[Any, ...]:
        try:
            members = iter(item)
        except TypeError:
            raise TypeError(
                f"starmap takes each item for several arguments, and item {index} is a single "
                f"{type(item).__name__}: use map, or zip(xs, ys)"
            ) from None
        return tuple(members)

    return RunTarget(item_name=CALL_ITEMS, items=itertools.starmap(arguments, enumerate(items)))


def _call_of(
    function: object, args: tuple[Any, ...], kwargs: dict[str, Any], inputs: Sequence[str] = ()
) -> Code:
    hidden = {CALL_FUNCTION: function, CALL_ARGUMENTS: (args, kwargs)}
    return Code(call=pb.Call(), hidden=hidden, also=inputs)
