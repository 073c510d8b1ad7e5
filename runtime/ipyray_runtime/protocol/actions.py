"""What a client may ask of a gateway besides work: each action's name, arguments and result.

A client sends `client.act(actions.kill_node(node="worker-1"))`. Arguments and results are JSON.
"""
# mypy: disable-error-code="empty-body"

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar

from ipyray_runtime.protocol.rows import Curve, Plain

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class ActionCall(Generic[R]):
    """`request` is the id that a page gave its press. Without one, the client makes one."""

    name: str
    arguments: dict[str, Any]
    request: str = ""


@dataclass(frozen=True)
class Action(Generic[P, R]):
    """A page may send a `button`, with the arguments that have no default."""

    name: str
    declaration: Callable[P, R]
    button: bool

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> ActionCall[R]:
        bound = inspect.signature(self.declaration).bind(*args, **kwargs)
        return ActionCall(self.name, bound.arguments)


BY_NAME: dict[str, Action[..., Any]] = {}
# These change nothing, so they are sent with no id, and the gateway keeps none of their answers.
READS: set[str] = set()


def _action(
    name: str, *, button: bool = False, reads: bool = False
) -> Callable[[Callable[P, R]], Action[P, R]]:
    if reads:
        READS.add(name)

    def declare(declaration: Callable[P, R]) -> Action[P, R]:
        action = Action(name, declaration, button)
        BY_NAME[name] = action
        return action

    return declare


class NodeAnswers(TypedDict):
    """Names of nodes, by whether they see the marker file, and by each version of each library."""

    seeing: list[str]
    blind: list[str]
    silent: list[str]
    may_grow: bool
    libraries: dict[str, dict[str, list[str]]]


class TrialPicture(TypedDict):
    """A displayed image as a data URL, and the line of the output, from 0, that stands for it."""

    line: int
    source: str


class TrialDetail(TypedDict):
    output: str
    pictures: list[TrialPicture]
    error: str


@_action("cluster.ping", reads=True)
def ping() -> None:
    """Answers only once Ray itself has."""


@_action("cluster.prepare_stop")
def prepare_stop(force: bool, notebook: str) -> None:
    """Every release must take this one alike, so that any can stop another's cluster."""


@_action("cluster.allocation", reads=True)
def note_allocation(job: str, ends: float, warn_before: float, idle_timeout: float | None) -> None:
    """From a Slurm job's own process, each second."""


@_action("cluster.logs", reads=True)
def cluster_logs(name: str, lines: int, notebook: str = "") -> str: ...
@_action("cluster.host", reads=True)
def cluster_host() -> str: ...
@_action("cluster.survey", reads=True)
def survey_nodes(kernel: str, marker: str) -> NodeAnswers: ...
@_action("kernel.ended")
def note_kernel_end(kernel: str) -> None: ...
@_action("node.add")
def add_node(options: dict[str, Any]) -> str: ...
@_action("node.kill")
def kill_node(node: str) -> str: ...
@_action("job.cancel", button=True)
def cancel_job(job: str) -> None: ...
@_action("job.read")
def mark_read(job: str) -> None:
    """Its result is no longer a reason to keep an idle cluster."""


@_action("object.release", button=True)
def release_object(object: str) -> None: ...
@_action("objects.refresh")
def refresh_objects() -> None: ...
@_action("actor.list", reads=True)
def list_actors(notebook: str) -> list[dict[str, object]]: ...
@_action("actor.logs", reads=True)
def actor_logs(actor: str, notebook: str) -> str: ...
@_action("actor.kill", button=True)
def kill_actor(actor: str, notebook: str | None = None) -> None:
    """`actor` is a name of `notebook`, or else Ray's id."""


@_action("actor.restart")
def restart_actor(actor: str, notebook: str) -> str:
    """Returns the job that runs its cell again."""


@_action("events", reads=True)
def list_events() -> list[dict[str, Any]]: ...
@_action("why.look")
def update_record(name: str, notebook: str) -> None: ...
@_action("why.record", reads=True)
def read_record() -> list[dict[str, Any]]:
    """For a client that does not share the gateway's disk."""


@_action("why.value", reads=True)
def explain_lost_value(name: str, notebook: str) -> str:
    """The message for a value that the gateway does not have; empty if it was not lost."""


@_action("sweep.pause", button=True)
def pause_sweep(sweep: str) -> Any: ...
@_action("sweep.resume", button=True)
def resume_sweep(sweep: str) -> Any: ...
@_action("sweep.stop", button=True)
def stop_sweep(sweep: str) -> Any: ...
@_action("sweep.add", button=True)
def add_trials(sweep: str, count: int) -> Any: ...
@_action("sweep.retry", button=True)
def retry_trials(sweep: str) -> Any: ...
@_action("trial.stop", button=True)
def stop_trial(sweep: str, trial: int) -> Any: ...
@_action("trial.detail", button=True, reads=True)
def trial_detail(sweep: str, trial: int) -> TrialDetail: ...
@_action("trial.curves", button=True, reads=True)
def trial_curves(sweep: str, trials: list[int], metric: str) -> list[Curve]: ...
@_action("trial.metrics", button=True, reads=True)
def trial_metrics(sweep: str, trials: list[int], names: list[str]) -> list[dict[str, Plain]]:
    """The last values of `names`, or of all if none is named. A long answer stops early."""


@_action("sweep.importance", button=True, reads=True)
def sweep_importance(sweep: str, configs: list[int]) -> dict[str, float]:
    """Among these configs only."""
