"""Runs one trial again, in the kernel."""

import ast
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from ipyray import session
from ipyray.cells.raised import register_cell
from ipyray.sweeps.source import Source
from ipyray_runtime.errors import IpyrayError, ObjectLost
from ipyray_runtime.log import suppress
from ipyray_runtime.process_state import catalog
from ipyray_runtime.process_state.generators import Generator
from ipyray_runtime.sweeps.store.files import Write
from ipyray_runtime.sweeps.trial_spec import HIDDEN_FILES
from ipyray_runtime.sweeps.trials import harness


class _NoLoop:
    """Reports go nowhere, and the run's files are read where they are."""

    def __init__(self, source: Source, number: int) -> None:
        self._source = source
        self._number = number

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
        with suppress(FileNotFoundError):
            into.write((self._source.run.files / file).read_bytes())


def replay(source: Source, number: int) -> Any:
    run_state, manifest, current = source.run_state(), source.run.manifest, session.current()
    if manifest.engine == "tuner":
        raise IpyrayError(
            "Ray Tune cannot replay a trial in the notebook. Call the trainable yourself, with "
            f"{manifest.name}[{number}].config."
        )
    spec = run_state.trial_spec(number)
    spec.fixed = run_state.trials[number].config
    spec.stored = [file.name for file in source.run.files.iterdir()]
    namespace = current.namespace
    filename = register_cell(current.shell, manifest.source, manifest.source)

    def execute(tree: ast.Module) -> object:
        statements = list(tree.body)
        last = statements.pop() if statements and isinstance(statements[-1], ast.Expr) else None
        # A library that the cell imports is seeded too.
        imports = [each for each in statements if isinstance(each, ast.Import)]
        with suppress(ImportError):
            exec(compile(ast.Module([*imports], []), filename, "exec"), {})
        with _seeded(spec.run_seed):
            exec(compile(ast.Module(statements, []), filename, "exec"), namespace)
            if isinstance(last, ast.Expr):
                return eval(compile(ast.Expression(last.value), filename, "eval"), namespace)
        return None

    own_tune = {"tune": namespace["tune"]} if "tune" in namespace else {}
    try:
        for name, file in HIDDEN_FILES.items():
            if file in spec.stored:
                namespace[name] = source.load(file)
        return harness.run_trial(spec, _NoLoop(source, number), manifest.source, namespace, execute)
    finally:
        for name in HIDDEN_FILES:
            namespace.pop(name, None)
        namespace.update(own_tune)


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """As on the worker; afterwards the notebook's generators are where they were."""
    loaded = [setting for setting in catalog.get().current() if isinstance(setting, Generator)]
    states = [generator.read() for generator in loaded]
    for generator in loaded:
        generator.seed(seed)
    try:
        yield
    finally:
        for generator, state in zip(loaded, states, strict=True):
            generator.become(state, state)
