"""What an RLlib config needs of the cluster, as bundles and in words."""

from dataclasses import dataclass
from typing import Any

Bundle = dict[str, float]


@dataclass(frozen=True)
class Needs:
    bundles: list[Bundle]  # the first is the trial's own process
    roles: dict[str, int]

    @classmethod
    def of(cls, config: Any, asked: Bundle) -> "Needs":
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

    def are_met_by(self, resources: Bundle) -> bool:
        """Whether it is one process, which fits in what a trial has anyway."""
        alone = sum(self.roles.values()) == len(self.bundles) == 1
        return alone and all(n <= resources.get(name, 0) for name, n in self.bundles[0].items())

    def refusal(self, supply: Bundle) -> str:
        """Why a cluster with these totals is too small; "" if it is not."""
        for name in dict.fromkeys(name for bundle in self.bundles for name in bundle):
            needed = sum(bundle.get(name, 0) for bundle in self.bundles)
            if needed <= supply.get(name, 0) + 1e-6:
                continue
            unit = _counted(needed, name) if name in ("CPU", "GPU") else f"{needed:g} of `{name}`"
            *most, last = (_counted(count, role) for role, count in self.roles.items())
            who = f"{', '.join(most)} and {last}" if most else last
            fewer = name == "CPU" and "runner" in self.roles
            advice = "Lower config.env_runners(num_env_runners=...)" if fewer else "Ask for less"
            has = f"the cluster has {supply.get(name, 0):g}"
            return f"needs {unit}: {who}; {has}. {advice}, or add a node."
        return ""


def _counted(count: float, thing: str) -> str:
    return f"{count:g} {thing}{'' if count == 1 else 's'}"
