"""Starts the processes that copy a run to its trackers: see ipyray_runtime/sweeps/tracking."""

import importlib.util
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ipyray.cells.output import CellOutput
from ipyray.flags.values import one_of
from ipyray.text import quantities
from ipyray_runtime.errors import IpyrayError, RemoteTimeout
from ipyray_runtime.log import suppress
from ipyray_runtime.sweeps import tracking
from ipyray_runtime.sweeps.store.runs import SweepRun

_POLL_SECONDS = 1.0
_QUIET_SECONDS = 2.0


def places(value: object) -> dict[str, str]:
    """Reads `--track`: tools, each with an optional `=place`; or a mapping of them."""
    if isinstance(value, Mapping):
        pairs = [(tool, os.fspath(place or "")) for tool, place in value.items()]
    else:
        pairs = [word.partition("=")[::2] for word in quantities.words(value)]
    found = {one_of(tool, *tracking.TOOLS): place.strip() for tool, place in pairs}
    for tool in found:
        if not importlib.util.find_spec(tool):
            raise ValueError(f"{tool} is not installed: %pip install {tool}")
    return found


@dataclass
class _Copying:
    """A process that copies, with the notebook's settings as they were when it was asked for."""

    run: SweepRun
    tool: str
    place: str
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ))
    directory: Path = field(default_factory=Path.cwd)
    process: "subprocess.Popen[bytes] | None" = None
    started_at: int = -1  # the journal's size

    def start(self, how: str) -> "subprocess.Popen[bytes]":
        tracking.write_progress(self.run, self.tool)
        self.started_at = self.run.journal.stat().st_size
        arguments = [str(self.run.folder), self.tool, self.place, how]
        with self.log.open("wb") as log:
            # In a session of its own, neither an interrupt nor the kernel's end reaches it.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", tracking.__name__, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self.environment,
                cwd=self.directory,
                start_new_session=True,
            )
        return self.process

    @property
    def log(self) -> Path:
        return tracking.folder_of(self.run) / f"{self.tool}.log"

    def is_due(self) -> bool:
        if self.process and self.process.poll() is None:
            return False
        sent = tracking.progress(self.run, self.tool)["through"]
        return self.run.journal.stat().st_size not in (self.started_at, sent)

    def end(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()


_followed: dict[tuple[str, str], _Copying] = {}
_lock = threading.Lock()
_watcher: list[threading.Thread] = []


def follow(run: SweepRun, track: Mapping[str, str]) -> None:
    """From now on, whenever the run's journal grows, whoever has made it go on."""
    with _lock:
        for tool in tracking.TOOLS:
            key = run.manifest.id, tool
            old, new = (
                _followed.get(key),
                _Copying(run, tool, track[tool]) if tool in track else None,
            )
            if old and new and _settings(old) == _settings(new):
                old.started_at = -1  # One that has given up tries again.
                continue
            if old:
                _followed.pop(key).end()
            if new:
                new.start("follow")
                _followed[key] = new
        if _followed and not _watcher:
            _watcher.append(threading.Thread(target=_watch, name="ipyray-trackers", daemon=True))
            _watcher[0].start()


def problems(run: SweepRun, track: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for tool in track:
        if problem := tracking.progress(run, tool)["problem"]:
            yield tool, f"Warning: {tool} is behind, and will catch up once it answers. {problem}"


def export(run: SweepRun, tool: str, place: str, timeout: float | None) -> None:
    copying, output, began = _Copying(run, tool, place), CellOutput(), time.monotonic()
    process = copying.start("once")
    try:
        while process.poll() is None:
            waited = time.monotonic() - began
            if timeout is not None and waited > timeout:
                raise RemoteTimeout(
                    f"{tool} has not taken every trial in {timeout:g} s. Calling export again "
                    f"goes on from there. See {copying.log}."
                )
            if waited > _QUIET_SECONDS:
                output.status(f"Sending the trials of `{run.manifest.name}` to {tool}")
            time.sleep(0.05)
    finally:
        copying.end()
        output.clear_status()
        output.close()
    if process.returncode:
        problem = tracking.progress(run, tool)["problem"] or f"See {copying.log}."
        raise IpyrayError(f"{tool} did not take the trials of `{run.manifest.name}`. {problem}")


def _settings(copying: _Copying) -> object:
    own = {k: v for k, v in copying.environment.items() if k.startswith(copying.tool.upper())}
    return copying.place, copying.directory, own


def _watch() -> None:
    while True:
        time.sleep(_POLL_SECONDS)
        with _lock:
            for copying in _followed.values():
                with suppress(OSError):  # The run has been deleted, or the disk is full.
                    if copying.is_due():
                        copying.start("follow")
