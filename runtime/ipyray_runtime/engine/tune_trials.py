"""Ray Tune's ranges, trials and errors, in the process of a Tuner's controller."""

import re
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import cachetools
import ray
from ray import tune
from ray.tune.registry import get_trainable_cls
from ray.tune.result import AUTO_RESULT_KEYS

from ipyray_runtime.engine import resources, rllib
from ipyray_runtime.engine.private_autoscaler import find_growth
from ipyray_runtime.errors import Unschedulable

_FRAME = re.compile(r'^  File "(.*)", line (\d+), in (.*)$', re.MULTILINE)
_BOOKKEEPING = {*AUTO_RESULT_KEYS, "trial_id", "experiment_tag", "done", "should_checkpoint"}


def domain(name: str, arguments: Iterable[Any]) -> Any:
    return getattr(tune, name)(*arguments)


def reported_part(result: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in result.items() if key not in _BOOKKEEPING}


@cachetools.cached(cachetools.LRUCache(20), lambda t: repr(t.placement_group_factory.bundles))
def check_fits(trial: Any) -> None:
    """Tune would wait for ever."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    try:
        resources.check_fits(trial.placement_group_factory.bundles, nodes)
    except Unschedulable as error:
        if not any(find_growth(ray.get_runtime_context().gcs_address)):
            raise Unschedulable(f"a trial of its Tuner cannot run: {error}") from None


def save_agent(trial: Any, checkpoint: Path, creators: Mapping[str, bytes]) -> None:
    """If it trains an RLlib algorithm."""
    trainable = rllib.config_class() and get_trainable_cls(trial.trainable_name)
    if hasattr(trainable, "get_default_config"):
        from ipyray_runtime.engine.rllib import agent, environments

        env = environments.self_contained(trial.config.get("env"), creators)
        agent.Agent(env, trial.config.get("env_config") or {}).save(checkpoint)


def outcome_of(error: BaseException | None) -> dict[str, str]:
    """Of a trial that has failed."""
    if error is None:
        message = "It failed before Ray Tune's controller was last started."
        return {"kind": "raised", "message": message}
    # An error in a trainable's constructor is wrapped twice.
    cause = getattr(error, "cause", None) or error
    cause = getattr(cause, "cause", None) or cause
    kind, name, text = "raised", type(cause).__name__, str(cause).strip()
    if isinstance(cause, ray.exceptions.RayActorError):
        kind, name, text, stack = "died", "WorkerDied", f"its process died. {text}", text
    else:
        stack = f"{_users_frames(str(error))}{name}: {text}\n"
    return {"kind": kind, "error_class": name, "message": text, "traceback": stack}


def _users_frames(report: str) -> str:
    """Ray's worker has no cell's source, and this process has."""
    rays = str(Path(ray.__file__).parent)
    frames = [
        traceback.FrameSummary(file, int(line), function)
        for file, line, function in _FRAME.findall(report)
        if not file.startswith(rays) and "site-packages/ray/" not in file
    ]
    lines = traceback.StackSummary.from_list(frames).format()
    return "".join(["Traceback (most recent call last):\n", *lines])
