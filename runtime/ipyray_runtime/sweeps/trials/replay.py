"""Runs a cell with the values of a trial that is on record, and with no loop to report to."""

import ast
import os
from collections.abc import Callable
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from ipyray_runtime.errors import ObjectLost
from ipyray_runtime.sweeps.search_space import sites
from ipyray_runtime.sweeps.store.files import Write
from ipyray_runtime.sweeps.trial_spec import HIDDEN_FILES, TrialSpec
from ipyray_runtime.sweeps.trials import harness

if TYPE_CHECKING:
    from ipyray_runtime.worker.context import RunContext

# An input of a replay on the cluster: the bytes of the run's files that hold the trial's objects.
FILES = "__ipyray_files__"
Read = Callable[[str], bytes | None]


class _NoLoop:
    def __init__(self, number: int, read: Read) -> None:
        self._number = number
        self._read = read

    def tell(self, topic: str, body: dict[str, Any]) -> None:
        pass

    def ask(self, topic: str, body: dict[str, Any]) -> dict[str, Any]:
        if topic == "ask":
            raise ObjectLost(
                f"trial {self._number} never reached `{body['name']}`, so it has no value"
            )
        return {"go": True}

    def put(self, file: str, write: Write) -> None:
        with Path(os.devnull).open("wb") as nowhere:
            write(nowhere)  # It checks what it is given.

    def get(self, file: str, into: IO[bytes]) -> None:
        into.write(self._read(file) or b"")


def replay(
    spec: TrialSpec, read: Read, source: str, namespace: dict[str, Any], execute: harness.Execute
) -> object:
    """Of what a trial is given, only `config` and `seed` stay in the namespace."""
    own_tune = {"tune": namespace["tune"]} if "tune" in namespace else {}
    try:
        return harness.run_trial(spec, _NoLoop(spec.number, read), source, namespace, execute)
    finally:
        for name in HIDDEN_FILES:
            namespace.pop(name, None)
        namespace.update(own_tune)


def run(context: "RunContext") -> object:
    """A worker's way in."""
    namespace, spec = context.namespace, TrialSpec.decoded(context.part.trial_spec)
    had_tune, given = "tune" in namespace, dict[int, Any]()

    def execute(tree: ast.Module) -> object:
        at_site = namespace[sites.HOOK]

        def remembering(position: int, written: Any) -> Any:
            given[position] = at_site(position, written)
            return given[position]

        namespace[sites.HOOK] = remembering
        try:
            return context.execute(tree)
        finally:
            del namespace[sites.HOOK]
            # A function that goes home with a range in it must still get the trial's value there.
            functions = (n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.Lambda))
            if any(sites.HOOK in ast.unparse(function) for function in functions):
                namespace[sites.HOOK] = given.get

    try:
        return replay(spec, namespace.pop(FILES).get, context.source, namespace, execute)
    finally:
        if not had_tune:
            namespace.pop("tune", None)
