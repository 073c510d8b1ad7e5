"""What an RLlib algorithm needs of the cluster, and how it is built and restored."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import ray

from ipyray_runtime.engine import private_rllib
from ipyray_runtime.engine.resources import Demand, add_up, shortfall
from ipyray_runtime.engine.rllib import environments

_RUNNER_SECONDS = 60.0


@dataclass(frozen=True)
class AlgorithmResources:
    bundles: list[Demand]  # the first is the trial's own process
    roles: dict[str, int]

    @classmethod
    def of(cls, config: Any, asked: Demand) -> Self:
        """`asked`: the sweep's own --cpus and so on, which are for the trial's process."""
        request = config.algo_class.default_resource_request(config)
        bundles = [{name: float(n) for name, n in each.items() if n} for each in request.bundles]
        own = {} if request.head_bundle_is_empty else bundles.pop(0)
        own |= {name: max(amount, own.get(name, 0)) for name, amount in asked.items()}
        roles = {
            "driver": int(config.num_learners > 0),
            "learner": config.num_learners or 1,
            "runner": config.num_env_runners,
            "evaluation runner": config.evaluation_num_env_runners,
            "aggregator": config.num_aggregator_actors_per_learner * (config.num_learners or 1),
        }
        return cls([own or {"CPU": 1.0}, *bundles], {role: n for role, n in roles.items() if n})

    def are_met_by(self, resources: Demand) -> bool:
        """Whether it is one process, which fits in what a trial has anyway."""
        alone = sum(self.roles.values()) == len(self.bundles) == 1
        return alone and not shortfall(self.bundles[0], resources)

    def refusal(self) -> str:
        """Why the cluster is too small; "" if it is not."""
        total, supply = add_up(self.bundles), ray.cluster_resources()
        if not (lacking := shortfall(total, supply)):
            return ""
        name, needed = lacking[0], total[lacking[0]]
        unit = _counted(needed, name) if name in ("CPU", "GPU") else f"{needed:g} of `{name}`"
        *most, last = (_counted(count, role) for role, count in self.roles.items())
        who = f"{', '.join(most)} and {last}" if most else last
        fewer = name == "CPU" and "runner" in self.roles
        advice = "Lower config.env_runners(num_env_runners=...)" if fewer else "Ask for less"
        has = f"the cluster has {supply.get(name, 0):g}"
        return f"needs {unit}: {who}; {has}. {advice}, or add a node."


@contextlib.contextmanager
def built(config: Any, scratch: str) -> Iterator[Any]:
    try:
        with private_rllib.logging_in(scratch):
            algorithm = config.build_algo()
    except IndexError:
        # This is what RLlib raises when no runner could make the environment.
        try:
            environments.make(config.env, config.env_config).close()
        except Exception as cause:
            raise cause from None
        raise
    try:
        yield algorithm
    finally:
        # Remote runners end with the trial's reservation, also one that is stuck in its `step`.
        if not config.num_env_runners:
            algorithm.stop()


def restore(algorithm: Any, folder: str) -> None:
    """Afterwards every runner has the learner's weights."""
    algorithm.load_checkpoint(folder)
    if not algorithm.config.enable_rl_module_and_learner:
        return
    # RLlib sends them without waiting, and drops the request if a runner has another in flight.
    weights = private_rllib.learner_weights(algorithm)
    for group in filter(None, (algorithm.env_runner_group, algorithm.eval_env_runner_group)):
        group.foreach_env_runner(
            lambda runner: runner.set_state(weights), timeout_seconds=_RUNNER_SECONDS
        )


def steps_of(algorithm: Any) -> float:
    key = ("env_runners", "num_env_steps_sampled_lifetime")
    return float(algorithm.metrics.peek(key, default=0))


def _counted(count: float, thing: str) -> str:
    return f"{count:g} {thing}{'' if count == 1 else 's'}"
