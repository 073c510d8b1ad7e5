"""Carries sweeps from one allocation to the next, as a client of the gateway."""

import time

from ipyray_runtime import registry
from ipyray_runtime.client.gateway import Client
from ipyray_runtime.errors import ClusterLost, IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import sweeps_pb2 as spb
from ipyray_runtime.slurm.ending import SWEEP_GOES_ON, SWEEP_PAUSED
from ipyray_runtime.slurm.folder import JobFolder
from ipyray_runtime.sweeps import commands
from ipyray_runtime.sweeps.store import runs
from ipyray_runtime.sweeps.store.journal import JournalReader
from ipyray_runtime.sweeps.store.run_state import RunState


class CarriedSweeps:
    def __init__(self, folder: JobFolder) -> None:
        self._folder, self._began = folder, time.time()
        # Each run that this job has run, with how far it was when its last allocation took it up.
        self._seen: dict[str, list[int]] = folder.read("sweeps.json") or {}

    def why_not_again(self, restarts: int) -> str:
        """Empty if a job that has been requeued this often may be so once more."""
        allowed = self._folder.read("request.json")["slurm"]["requeue"] or 0
        if restarts >= allowed or self._folder.cancelled.exists():
            return f"--requeue {allowed} allows no more allocations"
        states = self._states()
        if not any(map(_has_work_left, states.values())):
            return "no sweep has work left"
        if all(_progress(state) == self._seen[run] for run, state in states.items()):
            return "no trial ended or saved a checkpoint in the last allocation"
        return ""

    def resume(self, client: Client) -> None:
        left = {run: state for run, state in self._states().items() if _has_work_left(state)}
        self._seen = {run: _progress(state) for run, state in left.items()}
        self._folder.write("sweeps.json", self._seen)
        for run in left:
            _command(client, commands.make(run, "resume"))

    def follow(self, client: Client) -> list[str]:
        """Notes the runs that are running, and returns them."""
        running = [row["id"] for row in client.rows("sweeps") if row["state"] == "running"]
        if new := [run for run in running if run not in self._seen]:
            for run, state in zip(new, map(_state_of, new), strict=True):
                is_new = state.manifest.created > self._began
                self._seen[run] = [0, 0] if is_new else _progress(state)
            self._folder.write("sweeps.json", self._seen)
        return running

    def pause(self, client: Client, running: list[str], restarts: int) -> None:
        why = self.why_not_again(restarts)
        asked = self._folder.read("request.json")["slurm"]["requeue"]
        detail = f"{SWEEP_PAUSED}{f', and {why}' * bool(asked)}. `%cluster restart` goes on"
        for run in running:
            _command(client, commands.make(run, "pause", detail=detail if why else SWEEP_GOES_ON))

    def _states(self) -> dict[str, RunState]:
        states = {}
        for run in self._seen:
            with suppress(IpyrayError):  # It may have been deleted.
                states[run] = _state_of(run)
        return states


def _state_of(run: str) -> RunState:
    return JournalReader(runs.find(registry.home(), run)).catch_up()


def _progress(state: RunState) -> list[int]:
    saved = (trial.checkpoint["reports"] for trial in state.trials if trial.checkpoint)
    return [state.ended, sum(saved)]


def _has_work_left(state: RunState) -> bool:
    """It was cut off, or paused by its allocation's end and not by its user."""
    status = state.status
    lost = status.fault is not None and status.fault[0] == ClusterLost.__name__
    paused_by_us = status.state == "paused" and (lost or status.detail.startswith(SWEEP_PAUSED))
    return status.state == "running" or paused_by_us


def _command(client: Client, command: spb.SweepCommand) -> None:
    try:
        while client.call("Sweeps/Command", command, spb.SweepAnswer).pending:
            pass
    except IpyrayError as error:
        print(f"ipyray: sweep {command.run}: {error}", flush=True)
