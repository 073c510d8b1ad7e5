"""What a Tune trial has besides its results, in the forms that a sweep keeps them in."""

import hashlib
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ray.tune.registry import get_trainable_cls

from ipyray_runtime import shipping
from ipyray_runtime.errors import NotSerializable
from ipyray_runtime.log import suppress
from ipyray_runtime.sweeps import checkpoint as checkpoints
from ipyray_runtime.sweeps import rllib
from ipyray_runtime.sweeps.search_space import entries, space
from ipyray_runtime.sweeps.search_space.domains import Domain
from ipyray_runtime.sweeps.store import payload_files
from ipyray_runtime.sweeps.trial_spec import HIDDEN_FILES, SPACE
from ipyray_runtime.sweeps.tuner.wire import Wire

_ABSENT = object()
# Of what a trial has printed since the last look, so much of the end is kept.
_MOST_OUTPUT_BYTES = 200_000


class TrialArtifacts:
    def __init__(
        self,
        wire: Wire,
        namespace: dict[str, Any],
        param_space: dict[str, Any],
        creators: Mapping[str, bytes],
    ) -> None:
        self._wire = wire
        self._namespace = namespace
        self._creators = creators
        self._domains: dict[str, Domain] = {}
        self._stored: dict[str, bool] = {}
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
        try:
            with trial.checkpoint.as_directory() as folder:
                self._add_agent(trial, Path(folder))
                whole = checkpoints.Checkpoint(folder)
                self._wire.put(file, lambda into: checkpoints.archive(whole, into))
        except FileNotFoundError:  # PBT lent it another trial's, which Tune has since deleted.
            return ""
        return file

    def _add_agent(self, trial: Any, folder: Path) -> None:
        if rllib.config_class() and hasattr(
            get_trainable_cls(trial.trainable_name), "get_default_config"
        ):
            from ipyray_runtime.sweeps.rllib import agent, environments

            env = environments.self_contained(trial.config.get("env"), self._creators)
            agent.Agent(env, trial.config.get("env_config") or {}).save(folder)

    def _store(self, file: str, value: Any) -> bool:
        if file not in self._stored:
            self._stored[file] = False
            with suppress(NotSerializable):
                payload = shipping.dumps(value, self._namespace, label="config")
                self._wire.put(file, lambda into: payload_files.write(payload, into))
                self._stored[file] = True
        return self._stored[file]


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
