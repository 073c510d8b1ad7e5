"""Makes a user's Tuner ready to be watched, or to go on from where it was, and fits it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ipyray_runtime.engine import private_tuner, tune_trials
from ipyray_runtime.errors import SweepFailed
from ipyray_runtime.sweeps.search_space import space
from ipyray_runtime.sweeps.search_space.domains import Domain
from ipyray_runtime.sweeps.tuner.artifacts import TrialArtifacts
from ipyray_runtime.sweeps.tuner.callback import TunerCallback
from ipyray_runtime.sweeps.tuner.channel import ControllerChannel


def fit(
    tuner: Any,
    experiment: dict[str, Any],
    channel: ControllerChannel,
    namespace: dict[str, Any],
    creators: Mapping[str, bytes],
) -> Any:
    """Tune's ResultGrid; None if the sweep was paused or stopped first."""
    parts = private_tuner.parts_of(tuner)
    if parts is None:
        raise SweepFailed(
            "a Tuner loses its trainable when it is sent anywhere: build it in the --tuner cell"
        )
    metric, mode = _goal(parts.tune_config, experiment)
    parts.param_space.update(_in_rays_ranges(parts.param_space))
    run_config = parts.run_config
    run_config.verbose = 0  # The sweep's table takes the place of Tune's.
    run_config.log_to_file = run_config.log_to_file or "output.log"
    if Path(run_config.storage_path).parent == Path(experiment["folder"]):
        run_config.name = Path(experiment["folder"]).name
    if experiment["name"]:
        run_config.name = experiment["name"]
        private_tuner.continue_if_saved(tuner)
    artifacts = TrialArtifacts(channel, namespace, parts.param_space, creators)
    opening = {"metric": metric, "mode": mode, "experiment": run_config.name}
    endless = parts.tune_config.num_samples == -1
    callback = TunerCallback(channel, artifacts, opening, set(experiment["finished"]), endless)
    run_config.callbacks = [*(run_config.callbacks or ()), callback]
    results = private_tuner.fit(tuner, callback)
    callback.flush()
    return None if callback.halted else results


def _goal(tune_config: Any, experiment: dict[str, Any]) -> tuple[str, str]:
    """The flags first, then wherever Tune's own documentation lets a user put them."""
    helpers = [tune_config.scheduler, tune_config.search_alg]
    goal = []
    for key, example in (("metric", "loss"), ("mode", "min")):
        own = [getattr(holder, key, None) for holder in (tune_config, *helpers)]
        value = next((it for it in (experiment[key], *own) if it and isinstance(it, str)), None)
        if value is None:
            raise SweepFailed(
                f"its Tuner names no {key}, so trials cannot be ranked. Add a flag such as "
                f'--{key} {example}, or TuneConfig({key}="{example}").'
            )
        if not any(own):
            setattr(tune_config, key, value)
        goal.append(value)
    return goal[0], goal[1]


def _in_rays_ranges(node: Any) -> Any:
    """In the notebook `tune` is ipyray's, unless Ray's was imported."""
    if isinstance(node, Domain):
        return _rays(node)
    if type(node) is dict:
        return {key: _in_rays_ranges(child) for key, child in node.items()}
    return type(node)(map(_in_rays_ranges, node)) if type(node) in (list, tuple) else node


def _rays(domain: Domain) -> Any:
    if domain.function:
        return tune_trials.domain("sample_from", [lambda c: _in_rays_ranges(space.call(domain, c))])
    if domain.listed:
        return tune_trials.domain("choice", [_in_rays_ranges(list(domain.choices))])
    return tune_trials.domain(*domain.as_call())
