"""One attempt at a trial, in the process that runs its code.

Its public attributes are also those that Ray Tune's functions read from their session.
"""

import contextlib
import functools
import math
import secrets
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NoReturn

from ipyray_runtime import shipping
from ipyray_runtime.errors import NotSerializable, ObjectLost
from ipyray_runtime.scratch import scratch_directory
from ipyray_runtime.sweeps import checkpoint as checkpoints
from ipyray_runtime.sweeps import metrics, tune
from ipyray_runtime.sweeps.search_space.sites import Site
from ipyray_runtime.sweeps.store import payload_files
from ipyray_runtime.sweeps.trial_spec import TrialSpec
from ipyray_runtime.sweeps.trials.channel import LoopChannel
from ipyray_runtime.sweeps.trials.choices import Choices
from ipyray_runtime.sweeps.trials.shared_objects import linked_groups

# A trial that need not hear a verdict still waits this often, so it cannot outrun the loop.
_REPORTS_AHEAD = 200


class EndTrial(BaseException):
    """Unwinds a trial that is to end now. `except Exception` in its code lets this through."""


class RunningTrial:
    world_rank = None  # By this, Ray tells a Tune trial from a Train worker.

    def __init__(
        self, spec: TrialSpec, loop: LoopChannel, namespace: dict[str, Any], sites: list[Site]
    ) -> None:
        self.spec = spec
        self.namespace = namespace
        self.choices = Choices(spec, loop, sites, self.store, self._load)
        self.experiment_name = spec.sweep
        self.trial_id = f"{spec.number:05d}"
        self.trial_name = f"{spec.sweep}_{self.trial_id}"
        self.reports = spec.reports
        self.score = spec.score
        self._end_message: dict[str, Any] = {}
        self.returned: dict[str, Any] = {}  # what the cell's last dict holds of --keep
        self._uses_optuna = False
        self._last_is_step = False  # the score so far is only one of Optuna's intermediate values
        self._loop = loop
        self._ended = False
        self._pruned = False
        self._stopped_by = ""  # what made a report its last, before the cell's end
        self._reporting = threading.RLock()
        self._cleanup = contextlib.ExitStack()
        self._checkpoint_file = spec.checkpoint

    def report(
        self,
        reported: Mapping[str, Any],
        checkpoint: Any = None,
        final: bool = False,
        step: int | None = None,
    ) -> None:
        """`final`: the trial has no work left, so there is nothing to prune.

        `step`: of Optuna's `trial.report`, after which the trial asks for the verdict itself.
        """
        spec = self.spec
        with self._reporting:
            if self._ended:
                raise EndTrial
            flat = metrics.flatten(reported, *spec.objectives)
            self.reports += 1
            if spec.metric in flat:
                self._take_score(flat[spec.metric])
                self._last_is_step = step is not None
            if not final and self._has_reached_stop(flat):
                self._stopped_by = "done=True" if flat.get("done") is True else "--stop"
                final = True
            judged = spec.pruning and spec.metric in flat and not final and step is None
            wait = judged or checkpoint is not None or self.reports % _REPORTS_AHEAD == 0
            message = {"metrics": flat, "wait": wait, "final": final}
            if step is not None or (final and self._uses_optuna):
                message["step"] = step
            if checkpoint is not None:
                message["checkpoint"] = self._send_checkpoint(checkpoint)
            if wait:
                self._pruned = not self._loop.ask("report", message)["go"]
            else:
                self._loop.tell("report", message)
            if final or self._pruned:
                self._ended = True
                raise EndTrial

    @property
    def awaits_score(self) -> bool:
        """Whether what the cell ends in is its score, as what an Optuna objective returns is."""
        resumed = self._uses_optuna and self.reports == self.spec.reports
        return self.score is None or self._last_is_step or resumed

    @functools.cached_property
    def optuna_trial(self) -> Any:
        from ipyray_runtime.sweeps.trials import optuna_trial

        self._uses_optuna = True
        return optuna_trial.make(self.spec)

    def call_optuna(self, method: str, *arguments: Any) -> Any:
        """A method of loop/optuna_calls.py. In a replay, each gives None."""
        return self._loop.ask("optuna", {"method": method, "arguments": arguments}).get("value")

    def prune(self) -> NoReturn:
        """The trial's own code has decided so."""
        self._ended = self._pruned = self._end_message["pruned"] = True
        raise EndTrial

    @property
    def loaded_checkpoint(self) -> Any:
        """The latest checkpoint, of this attempt or an earlier one."""
        if not self._checkpoint_file:
            return None
        folder = Path(self.scratch, self._checkpoint_file)
        if not folder.exists():
            with self._fetched(self._checkpoint_file) as file:
                checkpoints.extract(file, folder)
        # Code that has imported Ray Tune may ask for its class.
        kind = getattr(sys.modules.get("ray.tune"), "Checkpoint", checkpoints.Checkpoint)
        return kind.from_directory(str(folder))

    @functools.cached_property
    def trial_dir(self) -> str:
        run = Path(self.spec.folder)
        if not (self.spec.folder and run.is_dir()):  # This node does not share the gateway's disk.
            run = Path(tempfile.mkdtemp(dir=scratch_directory("trials")))
        folder = run / "trials" / str(self.spec.number)
        folder.mkdir(parents=True, exist_ok=True)
        return str(folder)

    @property
    def trial_resources(self) -> Any:
        return tune.PlacementGroupFactory(self.spec.bundles or [self.spec.resources])

    def would_stop(self, reported: Mapping[str, Any]) -> bool:
        """Whether this report, if it were the next, would reach --stop."""
        return self._has_reached_stop({"training_iteration": self.reports + 1, **reported})

    def reserve(self, bundles: list[dict[str, float]], refusal: str = "") -> None:
        """Go on only with these reserved, as Ray's resource dicts; else start again with them.

        `refusal` is what to say if the cluster can never hold them.
        """
        if bundles != self.spec.bundles:
            self._end_message |= {"bundles": bundles, "refusal": refusal}
            self._ended = True
            raise EndTrial

    def store(self, file: str, value: Any) -> bool:
        if why := self._send_value(file, value, "config"):
            self._end_message.setdefault("notes", []).append(why)
        return not why

    def keep(self) -> None:
        spec, score = self.spec, self.score
        if score is None or not math.isfinite(score) or "bundles" in self._end_message:
            return
        if spec.bar is not None and self._is_worse(score, spec.bar):
            return
        assigned = self.namespace | self.returned
        values = {name: assigned[name] for name in spec.keep if name in assigned}
        for name in spec.keep:
            if name not in values:
                self._not_kept([name], self._why_unassigned(name), expected=self._pruned)
        for names in linked_groups(values, self.namespace):
            file = f"kept-{spec.number}-{secrets.token_hex(4)}"
            value = {name: values[name] for name in names} if names[1:] else values[names[0]]
            parts_left: list[str] = []
            if why := self._send_value(file, value, ", ".join(names), parts_left):
                self._not_kept(names, why)
                continue
            self._end_message.setdefault("kept", {}).update(dict.fromkeys(names, file))
            for note in parts_left:
                self._not_kept([f"{', '.join(names)} whole"], note)

    def close(self) -> None:
        self._ended = True
        self._cleanup.close()
        if self._end_message:
            self._loop.tell("end", self._end_message)

    @functools.cached_property
    def scratch(self) -> str:
        """A folder that goes with this attempt."""
        folder = tempfile.TemporaryDirectory(dir=scratch_directory("trials"))
        return self._cleanup.enter_context(folder)

    def _is_worse(self, score: float, other: float) -> bool:
        return score > other if self.spec.mode == "min" else score < other

    def _take_score(self, new: float) -> None:
        old = self.score
        if (
            not self.spec.scores_best
            or old is None
            or not math.isfinite(old)
            or (math.isfinite(new) and self._is_worse(old, new))
        ):
            self.score = new

    def _send_value(self, file: str, value: Any, label: str, notes: list[str] | None = None) -> str:
        """Returns why it cannot be stored, if so. With `notes`, it may lose parts."""
        try:
            payload = shipping.dumps(value, self.namespace, label=label, notes=notes)
        except NotSerializable as error:
            return str(error)
        self._loop.put(file, functools.partial(payload_files.write, payload))
        return ""

    def _not_kept(self, names: list[str], why: str, *, expected: bool = False) -> None:
        self._end_message.setdefault("notes", []).append(why)
        if not expected:
            self._end_message.setdefault("unkept", {}).update(dict.fromkeys(names, why))

    def _why_unassigned(self, name: str) -> str:
        why = f"`{name}` had not been assigned when the trial"
        if self._pruned or not self._stopped_by:
            return f"{why} {'was pruned' if self._pruned else 'ended'}."
        return (
            f"{why} ended, because {self._stopped_by} ends a trial inside tune.report() and the "
            f"rest of the cell does not run. Assign `{name}` before that report, or let the cell "
            "end by itself."
        )

    def _has_reached_stop(self, flat: dict[str, Any]) -> bool:
        known = {"training_iteration": self.reports} | flat
        for key, limit in self.spec.stop.items():
            falls = self.spec.objectives.get(key) == "min"
            value = metrics.number(known.get(key))
            if value is not None and (value <= limit if falls else value >= limit):
                return True
        return flat.get("done") is True

    def _send_checkpoint(self, checkpoint: Any) -> str:
        file = f"checkpoint-{self.spec.number}-{secrets.token_hex(4)}.tar"
        self._loop.put(file, functools.partial(checkpoints.archive, checkpoint))
        self._checkpoint_file = file
        return file

    def _load(self, file: str) -> Any:
        with self._fetched(file) as source:
            return shipping.loads(payload_files.read(source), self.namespace)

    @contextlib.contextmanager
    def _fetched(self, file: str) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as spool:
            self._loop.get(file, spool)
            if not spool.tell():
                raise ObjectLost(f"{file} is missing from the folder of sweep `{self.spec.sweep}`")
            spool.seek(0)
            yield spool
