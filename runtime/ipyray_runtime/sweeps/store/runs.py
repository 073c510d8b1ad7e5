"""Where runs are kept, what identifies one, and which of them a cell continues.

IPYRAY_HOME/sweeps/<digest of the notebook>/<name>-<12 hex digits>/
    run.json      the Manifest, and the version of the folder's format
    journal.log   Optuna's journal, with our records among its lines
    opened        when a cell last chose this run
    files/        kept values, checkpoints, chosen objects and trials' output
    inputs/       the job as it was submitted
    trials/       what trials wrote in `get_trial_dir()`
    tracked/      what has been sent to trackers: see sweeps/tracking
    tune/, controller.log   under --tuner: Ray Tune's files, and our log of its controller
"""

import fcntl
import hashlib
import json
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import ignored, suppress

FORMAT_VERSION = 2
Mode = Literal["min", "max"]
_ID = re.compile(r"\w{1,60}-[0-9a-f]{12}")


@dataclass(frozen=True)
class Manifest:
    """`identity` maps each thing that makes this run itself, as a user calls it, to a digest."""

    name: str
    notebook: str
    source: str
    metric: str
    mode: Mode
    identity: dict[str, str] = field(default_factory=dict)
    search: str = "random"  # "object" when the user gave one
    scheduler: str = ""
    seed: int = 0
    seeds: int = 0
    stop: dict[str, float] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)  # of the dimensions, as far as they can be read
    constants: dict[str, Any] = field(default_factory=dict)  # the rest of --space, as entries
    engine: Literal["trials", "tuner"] = "trials"  # who schedules: ipyray, or Ray Tune
    others: dict[str, Mode] = field(default_factory=dict)  # the objectives after `metric`
    score: Literal["last", "best"] = "last"
    grace: int = 0
    knows_edits: bool = False  # whether `identity` has what the notebook had set in modules
    id: str = ""
    created: float = 0.0

    @property
    def objectives(self) -> dict[str, Mode]:
        return {self.metric: self.mode, **self.others}

    def is_run_of(self, identity: dict[str, str]) -> bool:
        """A run from before edits travelled is found without them. Only their names have a dot."""
        if not self.knows_edits:
            identity = {
                key: it for key, it in identity.items() if not (key[0] == "`" and "." in key)
            }
        return self.identity == identity


class SweepRun:
    """One run's folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.journal = folder / "journal.log"
        self.files = folder / "files"
        self.inputs = folder / "inputs"
        self.lock = folder / "lock"
        self.mirror_mark = folder / "mirror"
        try:
            fields = json.loads((folder / "run.json").read_bytes())
        except ValueError:
            raise IpyrayError(f"{folder / 'run.json'} is damaged: it is not JSON") from None
        if (version := fields.pop("version")) > FORMAT_VERSION:
            raise IpyrayError(
                f"the sweep in {folder} was written by a newer ipyray "
                f"(format {version}; this one reads {FORMAT_VERSION})"
            )
        self.manifest = Manifest(**fields)
        self.version: int = version

    @property
    def opened(self) -> float:
        mark = self.folder / "opened"
        return float(mark.read_text()) if mark.exists() else self.manifest.created

    def mark_opened(self) -> None:
        write_atomically(self.folder / "opened", [repr(time.time()).encode()])

    def directory_of(self, trial: int) -> Path:
        return self.folder / "trials" / str(trial)

    def size(self) -> int:
        """In bytes. Inputs that several runs share count in each."""
        total = 0
        for folder, _, names in os.walk(self.folder):
            for name in names:
                with suppress(FileNotFoundError):  # A running sweep replaces files.
                    total += Path(folder, name).lstat().st_size
        return total

    def check_idle(self) -> None:
        if self.has_writer():
            raise IpyrayError(f"sweep `{self.manifest.name}` is running: stop() it first")

    def delete(self) -> None:
        self.check_idle()
        (self.folder / "run.json").unlink()  # If the rest is cut short, no damaged run is left.
        shutil.rmtree(self.folder)

    def has_writer(self) -> bool:
        try:
            with self.lock.open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False


def notebook_folder(home: Path, notebook: str) -> Path:
    return home / "sweeps" / hashlib.sha256(os.fsencode(notebook)).hexdigest()[:16]


def folder_of(home: Path, notebook: str, run_id: str) -> Path:
    if not _ID.fullmatch(run_id):
        raise IpyrayError(f"{run_id!r} is not the id of a sweep")
    return notebook_folder(home, notebook) / run_id


def create(home: Path, fields: dict[str, Any]) -> SweepRun:
    run_id = f"{re.sub(r'[^0-9A-Za-z_]', '_', fields['name'])[:60]}-{secrets.token_hex(6)}"
    manifest = Manifest(**fields, id=run_id, created=time.time())
    folder = folder_of(home, manifest.notebook, run_id)
    (home / "sweeps").mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / "files").mkdir(parents=True)
    write_manifest(folder, manifest)
    return SweepRun(folder)


def write_manifest(folder: Path, manifest: Manifest) -> None:
    text = json.dumps({"version": FORMAT_VERSION, **asdict(manifest)}, indent=1)
    write_atomically(folder / "run.json", [text.encode()], durable=True)


def by_id(home: Path, run_id: str) -> SweepRun | None:
    found = (home / "sweeps").glob(f"*/{run_id}/run.json") if _ID.fullmatch(run_id) else []
    return next((SweepRun(path.parent) for path in found), None)


def find(home: Path, run_id: str) -> SweepRun:
    if run := by_id(home, run_id):
        return run
    raise IpyrayError(
        f"this cluster has no sweep {run_id}: it was run from another machine, or its folder has "
        "been deleted"
    )


def listed(home: Path, notebook: str | None, name: str | None = None) -> list[SweepRun]:
    """A notebook's runs, or every notebook's, the last opened at the end."""
    folders = notebook_folder(home, notebook).name if notebook is not None else "*"
    found = []
    for path in (home / "sweeps").glob(f"{folders}/*/run.json"):
        try:
            found.append(SweepRun(path.parent))
        except IpyrayError:
            # An unreadable run is an error only for those who ask for it.
            if path.parent.name.rpartition("-")[0] == name:
                raise
            ignored()
    return sorted((r for r in found if name in (None, r.manifest.name)), key=lambda r: r.opened)


def differences(old: dict[str, str], new: dict[str, str]) -> list[str]:
    # A changed cell reads other names, which is no news.
    keys = old.keys() & new.keys() if old.get("the cell") != new.get("the cell") else {*old, *new}
    return [key for key in {**new, **old} if key in keys and old.get(key) != new.get(key)]


def write_atomically(path: Path, chunks: Iterable[bytes], *, durable: bool = False) -> None:
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with draft.open("wb") as file:
            file.writelines(chunks)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if durable:
        sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
