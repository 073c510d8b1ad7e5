"""Running a function on the cluster, with all that `%%remote` does for a cell."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, ParamSpec, TypeVar, cast

from ipyray import session
from ipyray.api.actors import spread_on
from ipyray.api.options import run_options_of
from ipyray.cells.request import Code, RunOptions
from ipyray.cells.running import Dispatch, Spread
from ipyray.handles.actor import Actor
from ipyray.handles.job import Job
from ipyray.handles.ref import Ref, ref_to
from ipyray.text import quantities
from ipyray_runtime.protocol import CALL_ARGUMENTS, CALL_FUNCTION, CALL_ITEM
from ipyray_runtime.protocol import gateway_pb2 as pb

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class RemoteFunction(Generic[Parameters, Result]):
    """What `ipyray.remote` returns. Calling it runs the function on a worker, and waits."""

    def __init__(
        self,
        function: Callable[Parameters, Result],
        run_options: RunOptions,
        name: str,
        on: Actor | str | None,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._run_options = run_options
        self._name = name
        self._on = on

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if session.is_worker():
            return self._function(*args, **kwargs)
        return cast(Result, self._dispatch(args, kwargs).wait().unwrap())

    def remote(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Job[Result]:
        """Start it in the background, like `--bg`."""
        return self._dispatch(args, kwargs, background=True).start()

    def keep(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Ref[Result]:
        """Run it, and leave its result on the cluster, like `--keep`."""
        name = self._name or getattr(self._function, "__name__", "result")
        dispatch = self._dispatch(args, kwargs, keep=[name])
        outcome = dispatch.wait()
        outcome.unwrap()
        return ref_to(dispatch.request.connection.cluster.id, outcome.endings[0].kept[0])

    def map(self, items: Iterable[Any], /, *args: Any, **kwargs: Any) -> list[Result]:
        """Run `function(item, *args, **kwargs)` for each item, like `--map`."""
        spread = Spread(item_name=CALL_ITEM, items=items)
        return cast(list[Result], self._dispatch(args, kwargs, spread).wait().unwrap())

    def map_remote(self, items: Iterable[Any], /, *args: Any, **kwargs: Any) -> Job[list[Result]]:
        """Start a map in the background. Its `results()` survive an item that fails."""
        spread = Spread(item_name=CALL_ITEM, items=items)
        return self._dispatch(args, kwargs, spread, background=True).start()

    def each_node(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> list[Result]:
        """Run it once on every node, like `--each-node`."""
        return cast(
            list[Result], self._dispatch(args, kwargs, Spread(each_node=True)).wait().unwrap()
        )

    def _dispatch(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        spread: Spread | None = None,
        *,
        background: bool = False,
        keep: Sequence[str] = (),
    ) -> Dispatch:
        if self._on is None:
            connection = session.current().connection()
        elif spread:
            raise ValueError(
                "a function that runs `on` an actor cannot be spread over items or nodes"
            )
        else:
            connection, _, spread = spread_on(self._on)
        code = Code(
            call=pb.Call(), hidden={CALL_FUNCTION: self._function, CALL_ARGUMENTS: (args, kwargs)}
        )
        return Dispatch(
            connection,
            code,
            self._run_options,
            spread or Spread(),
            name=self._name,
            background=background,
            keep=keep,
        )


def remote(
    function: Callable[Parameters, Result],
    *,
    name: str = "",
    cpus: float | None = None,
    gpus: float = 0,
    memory: quantities.Size = 0,
    resources: Mapping[str, float] | None = None,
    timeout: quantities.Duration | None = None,
    retries: int = 0,
    node: str = "",
    isolate: bool = False,
    on: Actor | str | None = None,
    pip: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    files: Sequence[str] = (),
) -> RemoteFunction[Parameters, Result]:
    """The counterpart of `%%remote`. Changes to arguments and globals come back, as from a cell.

    `name` is the one by which `ipyray.get` finds a job or a kept result in a later kernel.

    >>> ipyray.remote(train, cpus=2)(model, epochs=3)
    >>> ipyray.remote(score).map(range(100))
    """
    if not callable(function):
        raise TypeError(f"ipyray.remote needs a function, not {type(function).__name__}")
    run_options = run_options_of(
        cpus, gpus, memory, resources, timeout, retries, node, isolate, pip, env, files
    )
    if on is not None and run_options != RunOptions(
        timeout=run_options.timeout, files=run_options.files
    ):
        raise ValueError("with `on`, the actor's process runs it: only timeout and files apply")
    return RemoteFunction(function, run_options, name, on)
