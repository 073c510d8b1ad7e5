"""Runs a cell with the values of a trial that is on record, and with no loop to report to."""

import ast
import copy
import os
import secrets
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
    ours = [sites.HOOK, *({"tune"} - namespace.keys())]
    # A function that goes home with a range in it must still get this trial's value there.
    own_hook, given = f"_trial_values_{secrets.token_hex(4)}", dict[int, Any]()

    def execute(tree: ast.Module) -> object:
        at_site, tree = namespace[sites.HOOK], copy.deepcopy(tree)

        def remembering(position: int, written: Any) -> Any:
            given[position] = at_site(position, written)
            return given[position]

        for name in _hooks_in_functions(tree):
            name.id, namespace[own_hook] = own_hook, remembering
        return context.execute(tree)

    try:
        return replay(spec, namespace.pop(FILES).get, context.source, namespace, execute)
    finally:
        if own_hook in namespace:
            namespace[own_hook] = given.get
        for name in ours:
            namespace.pop(name, None)


def _hooks_in_functions(tree: ast.Module) -> list[ast.Name]:
    functions = (n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.Lambda))
    inside = (node for function in functions for node in ast.walk(function))
    return [node for node in inside if isinstance(node, ast.Name) and node.id == sites.HOOK]
