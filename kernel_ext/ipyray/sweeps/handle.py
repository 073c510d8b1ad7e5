"""The object that `%%tune` gives its name to."""

import operator
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from ipyray.handles.job import seconds_of
from ipyray.sweeps import remote, trackers, waiting
from ipyray.sweeps.source import Source
from ipyray.sweeps.trial import Trial
from ipyray.text import quantities
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.sweeps import commands
from ipyray_runtime.sweeps.search_space import entries, nested
from ipyray_runtime.sweeps.store import details, edges, tables
from ipyray_runtime.sweeps.store.edges import Edge
from ipyray_runtime.sweeps.store.run_state import SweepState
from ipyray_runtime.sweeps.store.runs import SweepRun

if TYPE_CHECKING:
    import optuna
    import pandas as pd

    from ipyray.widgets import SavedSweep, View

_TRIAL_STOP_SECONDS = 5.0


class Sweep:
    """One run of a `%%tune` cell. It can be read while it runs, and with no cluster.

    `sweep[i]` is trial number `i`, and `len(sweep)` counts the trials that have been drawn.
    """

    def __init__(self, source: Source) -> None:
        self._source = source

    @property
    def name(self) -> str:
        return self._source.name

    @property
    def state(self) -> SweepState:
        return tables.sweep_state(self._source.run_state(), self._source.live)

    @property
    def best(self) -> Trial:
        """The `done` trial with the best score; with `--seeds`, of the config with the best mean.

        Raises IpyrayError while there is none, and for a sweep with several objectives.
        """
        run_state = self._source.run_state()
        if run_state.manifest.others:
            raise IpyrayError(
                f"sweep `{self.name}` has no single best trial, as it has several objectives: "
                f"{', '.join(run_state.manifest.objectives)}. Choose a row of {self.name}.pareto."
            )
        if best := run_state.best():
            return Trial(self, best.number)
        counts = tables.sweep_row(run_state, self._source.live)["counts"]
        states = ", ".join(f"{count} {state}" for state, count in counts.items())
        lack = "no config is done with every seed" if run_state.size > 1 else "none is done"
        if not all(trial.feasible for trial in run_state.trials):
            lack += " that keeps its constraints"
        raise IpyrayError(
            f"sweep `{self.name}` has no best trial: {lack} ({states or 'no trials'})"
        )

    @property
    def trials(self) -> "pd.DataFrame":
        """A row for each trial: its `state`, its dimensions and the last value of each metric."""
        from ipyray.sweeps import frames

        return frames.trials(self._source.run_state(), self._source.live)

    @property
    def history(self) -> "pd.DataFrame":
        """A row for each report, with its `trial` and `training_iteration`."""
        from ipyray.sweeps import frames

        return frames.history(self._source.run_state())

    @property
    def configs(self) -> "pd.DataFrame":
        """The finished configs, best first: the `mean` over seeds, and its 95% interval."""
        from ipyray.sweeps import frames

        return frames.configs(self._source.run_state())

    @property
    def pareto(self) -> "pd.DataFrame":
        """The rows of `trials` that no other beats in one objective and matches in the rest.

        With `--seeds` they are rows of `configs`, compared by their means.
        """
        from ipyray.sweeps import frames

        return frames.pareto(self._source.run_state(), self._source.live)

    @property
    def edges(self) -> dict[str, Edge]:
        """The dimensions whose best values lie at the "low" or "high" end of their range."""
        return edges.of_run(self._source.run_state())

    @property
    def importance(self) -> "pd.Series[float]":
        """Each dimension's share of the score's variance, greatest first, as the view shows it.

        The rest of 1 is unexplained. It is empty until 8 configs have scores that differ.
        """
        from ipyray.sweeps import frames

        return frames.shares(self._source.run_state(), self._source.live)

    @property
    def study(self) -> "optuna.Study":
        """Optuna's view of the run, for its plots and analyses. One trial there is a config."""
        from ipyray.sweeps.study import study_of

        self._source.run_state()
        return study_of(self._source.run)

    @property
    def journal(self) -> Path:
        """The file to give to `optuna-dashboard`."""
        return self._source.run.journal

    def wait(self, timeout: quantities.Duration | None = None) -> Self:
        """Wait until it is no longer running. An interrupt pauses it.

        Raises what stopped it, if anything did, or RemoteTimeout after `timeout`.
        """
        waiting.wait(self._source, timeout=seconds_of(timeout))
        return self

    def pause(self) -> None:
        """Interrupt the running trials, which later go on from their checkpoints or start over."""
        if self.state == "running":
            waiting.halt(self._source, "pause")

    def resume(self) -> None:
        """Go on, with the code and the inputs that it had. This does not wait."""
        self._command("resume")

    def stop(self) -> None:
        """End the running trials as `stopped`, and start no more."""
        if self.state in ("running", "paused"):
            waiting.halt(self._source, "stop")

    def add(self, n: int) -> None:
        """Search `n` more configs. A sweep that had ended runs again; a paused one stays so."""
        self._command("add", count=entries.unwrap(n))

    def enqueue(self, config: Mapping[str, Any]) -> Trial:
        """Run one more trial next, with these values. Dimensions left out are drawn as usual."""
        if not isinstance(config, Mapping):
            raise TypeError(f"enqueue takes a dict of values by dimension, not {config!r}")
        return Trial(self, self._command("enqueue", config=self._entries(config)))

    def retry(self) -> list[Trial]:
        """Run the failed trials again, under their own numbers, and return them.

        They have the code and the inputs that they had. This does not wait.
        """
        failed = [
            Trial(self, t.number) for t in self._source.run_state().trials if t.state == "failed"
        ]
        if failed:
            self._command("retry")
        return failed

    def export(
        self,
        tracker: Literal["mlflow", "tensorboard", "wandb"],
        to: str | Path | None = None,
        *,
        timeout: quantities.Duration | None = "10m",
    ) -> None:
        """Make each trial that has ended a run of this tracker, and wait until all are there.

        `to` is MLflow's tracking URI, TensorBoard's log directory or W&B's project. Trials that
        are there already are not sent again.
        """
        [(tool, place)] = trackers.places({tracker: to}).items()
        self._source.run_state(changed=True)
        trackers.export(self._source.run, tool, place, seconds_of(timeout))

    def __len__(self) -> int:
        return len(self._source.run_state().trials)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, number: int) -> Trial:
        count, number = len(self), operator.index(number)
        if not -count <= number < count:
            raise IndexError(f"sweep `{self.name}` has {count} trials, and none numbered {number}")
        return Trial(self, number % count)

    def __iter__(self) -> Iterator[Trial]:
        return (Trial(self, number) for number in range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (str(self._source.run.folder),)

    def __repr__(self) -> str:
        row = tables.sweep_row(self._source.run_state(), self._source.live)
        facts = [row["state"], *(f"{count} {state}" for state, count in row["counts"].items())]
        best = "no best trial" if row["best"] is None else f"best {self[row['best']]!r}"
        if (run_state := self._source.run_state()).manifest.others:
            best = f"{len(run_state.front.points())} on the Pareto front"
        return f"<Sweep {self.name}: {', '.join([*facts, best])}>"

    def _ipython_display_(self) -> None:
        self._view().show()

    def _view(self) -> "View":
        from ipyray.widgets import LiveSweep, sweep_view

        client = remote.existing_client()
        if client and remote.is_shown(client, self._source.id):
            return sweep_view(LiveSweep(client, self._source.id))
        return sweep_view(self._saved())

    def _saved(self, *, cut_off: bool = False) -> "SavedSweep":
        from ipyray.widgets import SavedSweep

        run_state, live = self._source.run_state(), self._source.live and not cut_off
        return SavedSweep(
            tables.sweep_row(run_state, live),
            [tables.trial_row(trial, run_state, live) for trial in run_state.trials],
            details.RunDetails(self._source.run, run_state).answer,
        )

    def _command(self, name: commands.Name, **arguments: Any) -> int:
        result = remote.command(remote.client(), self._source.id, name, arguments)
        self._source.run_state(changed=True)
        self._source.follow()
        return result

    def _await_trial(self, number: int) -> None:
        deadline = time.monotonic() + _TRIAL_STOP_SECONDS
        while time.monotonic() < deadline:
            if self._source.run_state().trials[number].finished or not self._source.live:
                return
            time.sleep(0.02)

    def _entries(self, config: Mapping[str, Any]) -> dict[str, entries.Entry]:
        """By dimension. `best.config` of a sweep with `--space` is nested, and has constants."""
        run_state = self._source.run_state()
        known = {*run_state.manifest.names, *run_state.dimensions}
        constants = run_state.manifest.constants
        trials = list(run_state.trials)
        found: dict[str, entries.Entry] = {}

        def visit(name: str, value: Any) -> None:
            has_parts = any(other.startswith(f"{name}/") for other in (*known, *constants))
            is_whole = name in run_state.dimensions or any(name in t.config for t in trials)
            if has_parts and not is_whole and isinstance(value, Mapping | list | tuple):
                for key, child in value.items() if isinstance(value, Mapping) else enumerate(value):
                    visit(f"{name}/{key}", child)
            elif name not in constants:
                found.update(self._as_drawn(name, value) or {name: entries.entry_of(value)})
            elif not entries.same(constants[name], entries.entry_of(value)):
                raise IpyrayError(f"`{name}` is a constant of sweep `{self.name}`, not a dimension")

        for name, value in config.items():
            visit(str(name), value)
        return found

    def _as_drawn(self, name: str, value: Any) -> dict[str, entries.Entry]:
        """The choice, and the values of the ranges inside it, from which a trial got `value`."""
        wanted, text = entries.entry_of(value), entries.without_addresses(repr(value))
        for record in list(self._source.run_state().trials):
            config = record.config
            if isinstance(entry := config.get(name), dict) and entry.get("drawn", ()) == wanted:
                had = nested.value(config, name, Trial(self, record.number)._value)
                if entries.without_addresses(repr(had)) == text:
                    return {n: e for n, e in config.items() if f"{n}/".startswith(f"{name}/")}
        return {}


def _reopen(folder: str) -> Sweep:
    try:
        return Sweep(Source(SweepRun(Path(folder))))
    except FileNotFoundError:
        raise IpyrayError(
            f"this machine cannot read the sweep in {folder}. Take what the cell needs from it "
            "in the notebook first, as in `config = sweep.best.config`."
        ) from None
