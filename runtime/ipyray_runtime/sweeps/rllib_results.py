"""The few figures that are kept of the hundreds in an RLlib result."""

import difflib
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ipyray_runtime.engine.rllib import METRIC
from ipyray_runtime.errors import ActorDied
from ipyray_runtime.sweeps import metrics

LENGTH = "episode_len_mean"
STEPS = "env_steps"
SPEED = "env_steps_per_second"
HEALTHY = "healthy_runners"
RESTARTS = "runner_restarts"

# RLlib's first API stack counted steps under this name, and much code still stops by it.
_ALIASES = {"timesteps_total": STEPS}
# These parts of a result may begin only after many iterations.
_LATE = ("evaluation/", "learners/", "info/")
# A runner takes many seconds to restart, and meanwhile iterations end at once with no steps.
_MOST_RESTARTS = 2
_MOST_IDLE_SECONDS = 600


def is_rllibs(result: Mapping[str, Any]) -> bool:
    return "env_runners" in result or "num_env_steps_sampled_lifetime" in result


class ResultSummarizer:
    """Follows one algorithm. `wanted`: more keys to keep, such as those of --metric and --stop."""

    def __init__(self, wanted: Iterable[str], steps: float | None = 0) -> None:
        self._wanted = list(dict.fromkeys(wanted))
        self._steps = steps
        self._restarts = 0
        self.idle = 0  # iterations in a row that sampled nothing, for want of runners
        self._idle_seconds = 0.0
        self._restarts_when_sampling = 0
        self._found: dict[str, float] = {}

    def of(self, result: Mapping[str, Any], runners: int) -> dict[str, float]:
        """`runners`: how many remote ones the config asks for."""
        found = dict(_numbers(result, ""))
        steps = found.get("num_env_steps_sampled_lifetime", self._steps or 0)
        fresh = math.nan if self._steps is None else steps - self._steps
        restarts, alive = (
            found.get(f"fault_tolerance/{key}", found.get(key, 0))
            for key in ("num_remote_worker_restarts", "num_healthy_workers")
        )
        # RLlib counts after it has replaced the dead, so its own figure would hide a death.
        healthy = max(0, min(alive, runners - max(0, restarts - self._restarts)))
        shown = {
            METRIC: found.get(f"env_runners/{METRIC}", math.nan),
            LENGTH: found.get(f"env_runners/{LENGTH}", math.nan),
            STEPS: int(steps),
            SPEED: fresh / max(found.get("time_this_iter_s", 0), 1e-9),
            HEALTHY: int(healthy),
            RESTARTS: int(restarts),
        }
        if math.isnan(shown[METRIC]):  # No episode has ended yet, which is no divergence.
            del shown[METRIC]
        if fresh == 0 and healthy < runners:
            self.idle += 1
            self._idle_seconds += found.get("time_this_iter_s", 0)
        else:
            self.idle, self._idle_seconds = 0, 0
        if fresh > 0:
            self._restarts_when_sampling = int(restarts)
        self._steps, self._restarts, self._found = steps, int(restarts), found | shown
        for key in self._wanted:
            if key != METRIC and (value := self._look_up(key)) is not None:
                shown[key] = value
        return shown

    def check(self, runners: int) -> None:
        """Raise if the last result shows that training would never reach its end."""
        restarts = self._restarts - self._restarts_when_sampling
        if restarts >= _MOST_RESTARTS * max(runners, 1) or self._idle_seconds > _MOST_IDLE_SECONDS:
            raise ActorDied(
                "its runners keep failing, and sample nothing; with num_env_runners=0 the "
                "environment runs in the trial itself."
            )
        if METRIC not in self._found:
            return
        for key in self._wanted:
            if self._look_up(key) is None and not key.startswith(_LATE):
                near = difflib.get_close_matches(key, self._found, 1, cutoff=0.5)
                hint = f"; did you mean `{near[0]}`?" if near else ""
                raise ValueError(f"RLlib's results have no `{key}`{hint}")

    def _look_up(self, key: str) -> float | None:
        names = (key, f"env_runners/{key}", _ALIASES.get(key, key))
        return next((self._found[name] for name in names if name in self._found), None)


def _numbers(node: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, float]]:
    for key, value in node.items():
        if isinstance(value, Mapping):
            if key != "config":
                yield from _numbers(value, f"{prefix}{key}/")
        elif (number := metrics.number(value)) is not None:
            yield f"{prefix}{key}", number
