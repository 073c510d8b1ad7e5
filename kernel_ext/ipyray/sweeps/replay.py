"""Runs one trial again: in the kernel, or on the cluster as a `%%remote` cell."""

import ast
import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

from ipyray import session
from ipyray.cells.raised import register_cell
from ipyray.cells.request import Code
from ipyray.flags.run import RunOptions
from ipyray.handles.submission import RunTarget, Submission
from ipyray.sweeps.source import Source
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.process_state import catalog
from ipyray_runtime.process_state.generators import Generator
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.sweeps.search_space import entries
from ipyray_runtime.sweeps.trial_spec import HIDDEN_FILES, SPACE, TrialSpec
from ipyray_runtime.sweeps.trials import replay as replaying
from ipyray_runtime.sweeps.trials.harness import Execute


class Replay:
    """What a cell needs to run as a trial. `holder` is the run that has the trial's objects."""

    def __init__(self, source: Source, number: int, holder: Source) -> None:
        run_state = source.run_state()
        if run_state.manifest.engine == "tuner":
            raise IpyrayError(
                "Ray Tune cannot replay a trial in the notebook. Call the trainable yourself, with "
                f"{source.name}[{number}].config."
            )
        self._source, self._holder = source, holder
        self._spec: TrialSpec = run_state.trial_spec(number)
        self._spec.fixed = run_state.trials[number].config
        self._spec.stored = [file.name for file in source.run.files.iterdir()]
        self._hidden = {
            name: source.load(file)
            for name, file in HIDDEN_FILES.items()
            if file in self._spec.stored
        }

    def here(self) -> Any:
        current, cell = session.current(), self._source.run.manifest.source
        filename = register_cell(current.shell, cell, cell)
        execute = _executor(filename, current.namespace, self._spec.run_seed)
        current.namespace.update(self._hidden)
        return replaying.replay(self._spec, self._read, cell, current.namespace, execute)

    def on_cluster(self) -> Any:
        """With what the sweep's trials reserved and installed."""
        current, cell = session.current(), self._source.run.manifest.source
        stored = dict(self._source.run_state().status.run_options)
        code = Code(cell, register_cell(current.shell, cell, cell), also=stored.pop("inputs", ()))
        code, target = self.as_remote(code)
        return Submission(current.connection(), code, RunOptions(**stored), target).wait().unwrap()

    def as_remote(self, code: Code) -> tuple[Code, RunTarget]:
        spec = self._spec
        names = [it["file"] for it in spec.fixed.values() if entries.is_opaque(it) and "file" in it]
        files = {name: self._read(name) for name in names}
        code = dataclasses.replace(
            code, hidden={**code.hidden, **self._hidden, replaying.FILES: files}
        )
        given = ["seed"] * (spec.seed is not None) + ["config"] * (SPACE in self._hidden)
        part = pb.Part(seed=spec.run_seed, trial_spec=spec.encoded())
        return code, RunTarget(owned=given, harness=replaying.__name__, part=part)

    def _read(self, file: str) -> bytes | None:
        path = self._holder.run.files / file
        return path.read_bytes() if path.exists() else None


def _executor(filename: str, namespace: dict[str, Any], seed: int) -> Execute:
    def execute(tree: ast.Module) -> object:
        statements = list(tree.body)
        last = statements.pop() if statements and isinstance(statements[-1], ast.Expr) else None
        # A library that the cell imports is seeded too.
        imports = [each for each in statements if isinstance(each, ast.Import)]
        with suppress(ImportError):
            exec(compile(ast.Module([*imports], []), filename, "exec"), {})
        with _seeded(seed):
            exec(compile(ast.Module(statements, []), filename, "exec"), namespace)
            if isinstance(last, ast.Expr):
                return eval(compile(ast.Expression(last.value), filename, "eval"), namespace)
        return None

    return execute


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
