"""What a Tune trial has besides its results, in the forms that a sweep keeps them in."""

import hashlib
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cachetools import LRUCache, cachedmethod

from ipyray_runtime import shipping
from ipyray_runtime.engine import tune_trials
from ipyray_runtime.errors import NotSerializable
from ipyray_runtime.log import suppress
from ipyray_runtime.sweeps import checkpoint as checkpoints
from ipyray_runtime.sweeps.search_space import entries, space
from ipyray_runtime.sweeps.search_space.domains import Domain
from ipyray_runtime.sweeps.store import payload_files
from ipyray_runtime.sweeps.trial_spec import HIDDEN_FILES, SPACE
from ipyray_runtime.sweeps.tuner.channel import ControllerChannel

_ABSENT = object()
# Of what a trial has printed since the last look, so much of the end is kept.
_MOST_OUTPUT_BYTES = 200_000


class TrialArtifacts:
    def __init__(
        self,
        channel: ControllerChannel,
        namespace: dict[str, Any],
        param_space: dict[str, Any],
        creators: Mapping[str, bytes],
    ) -> None:
        self._channel = channel
        self._namespace = namespace
        self._creators = creators
        self._domains: dict[str, Domain] = {}
        self._stored: LRUCache[str, bool] = LRUCache(1024)
        self._read: dict[Path, int] = {}
        template = space.adopt(param_space)
        space.substitute(template, self._domains.setdefault)
        self._constants = space.constants(template)
        self._store(HIDDEN_FILES[SPACE], template)

    def dimensions(self) -> dict[str, dict[str, Any]]:
        # Tune counts the trials, so a grid must not multiply them again.
        return {
            name: domain.described() | ({"kind": "choice"} if domain.listed else {})
            for name, domain in self._domains.items()
            if not domain.function
        }

    def config(self, trial: Any) -> dict[str, entries.Entry]:
        """The values that were drawn, and those that a scheduler such as PBT has changed."""
        config = {}
        for name in dict.fromkeys([*self._domains, *trial.evaluated_params, *self._constants]):
            if (value := _at(trial.config, name)) is _ABSENT:
                continue
            entry = entries.entry_of(value)
            drawn = name not in self._constants or name in trial.evaluated_params
            if not drawn and (entries.is_opaque(entry) or entry == self._constants[name]):
                continue
            if entries.is_opaque(entry):
                key = repr((name, entry, trial.trial_id)).encode()
                file = f"derived-{hashlib.blake2b(key, digest_size=10).hexdigest()}"
                entry |= {"file": file} if self._store(file, value) else {}
            config[name] = entry
        return config

    def output(self, trial: Any) -> str:
        """What it has printed since the last call, if its node shares this one's disk."""
        parts = []
        for name in dict.fromkeys(filter(None, trial.log_to_file)):
            path = Path(trial.storage.trial_working_directory, name)
            with suppress(OSError), path.open("rb") as file:
                size = file.seek(0, 2)
                file.seek(max(self._read.get(path, 0), size - _MOST_OUTPUT_BYTES))
                data = file.read(size - file.tell())
                self._read[path] = size
                parts.append(data.decode(errors="replace"))
        return "".join(parts)

    def checkpoint(self, trial: Any) -> str:
        """Send its latest to the run's folder, and return the file's name; "" if it has none."""
        if trial.checkpoint is None:
            return ""
        file = f"checkpoint-{secrets.token_hex(8)}.tar"
        # PBT may have lent it another trial's, which Tune has since deleted.
        with suppress(FileNotFoundError), trial.checkpoint.as_directory() as folder:
            tune_trials.save_agent(trial, Path(folder), self._creators)
            whole = checkpoints.Checkpoint(folder)
            self._channel.put(file, lambda into: checkpoints.archive(whole, into))
            return file
        return ""

    @cachedmethod(lambda self: self._stored, key=lambda self, file, value: file)
    def _store(self, file: str, value: Any) -> bool:
        with suppress(NotSerializable):
            payload = shipping.dumps(value, self._namespace, label="config")
            self._channel.put(file, lambda into: payload_files.write(payload, into))
            return True
        return False


def _at(node: Any, path: str) -> Any:
    """A key may itself hold a slash."""
    if isinstance(node, list | tuple):
        node = dict(enumerate(node))
    for key, child in node.items() if isinstance(node, Mapping) else ():
        if str(key) == path:
            return child
        if path.startswith(f"{key}/"):
            return _at(child, path.removeprefix(f"{key}/"))
    return _ABSENT
