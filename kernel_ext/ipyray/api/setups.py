"""`setup`: code that runs in the notebook, and once in each worker, trial and actor."""

import ast
import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ipyray import session
from ipyray.cells import setups
from ipyray.cells.output import CellOutput
from ipyray.cells.request import Code, capture_for_setup
from ipyray.flags.run import RunOptions
from ipyray.session import plain_ray
from ipyray_runtime import references, shipping
from ipyray_runtime.errors import NotSerializable
from ipyray_runtime.process_state import pieces
from ipyray_runtime.protocol import CALL_FUNCTION
from ipyray_runtime.shipping import setup_values

DEFAULT_NAME = "setup"


def setup(
    function: Callable[[], Mapping[str, Any] | None] | None,
    *,
    name: str = "setup",
    files: Sequence[str] = (),
) -> None:
    """The counterpart of `%%remote --setup`: call `function` here, and once in every worker.

    The dict that it may return becomes global variables, as those that it declares `global` do.
    A second setup of one name replaces the first, and None removes it.

    >>> ipyray.setup(lambda: {"db": sqlite3.connect("runs.db")})
    """
    if function is None:
        remove(name)
    elif callable(function):
        run_options = RunOptions.from_keywords("remote", setup, {"files": files})
        define(name, Code(hidden={CALL_FUNCTION: function}), run_options.files)
    else:
        raise TypeError(f"ipyray.setup needs a function or None, not {type(function).__name__}")


def remove(name: str) -> None:
    if setups.active.pop(name, None):
        setup_values.replace(name, {})
        print(f"Removed the setup `{name}`.")
    else:
        print(f"There is no setup `{name}` to remove.")


def define(name: str, code: Code, files: Sequence[str]) -> object:
    """Returns the cell's value. If it fails here, workers keep the earlier setup of that name."""
    tree, current = ast.parse(code.source), session.current()
    if code.source and not tree.body:
        remove(name)
        return None
    namespace, earlier_values = current.namespace, setup_values.replace(name, {})
    try:
        new = _pack(name, code, files)
        before = dict(namespace)
        value = _run_here(code, tree, namespace)
        setups.sort_out(name, before, namespace)
    except BaseException:
        setup_values.replace(name, earlier_values)
        raise
    earlier, setups.active[name] = setups.active.get(name), new
    # Its changes to modules need not travel, so the notes of those that cannot are spent here.
    Code().pack()
    if name == DEFAULT_NAME and earlier and earlier.cell_id != new.cell_id:
        print("This replaces the setup of another cell. To keep both, give each a name.")
    return value


def _pack(name: str, code: Code, files: Sequence[str]) -> setups.NotebookSetup:
    current = session.current()
    with references.noting_sent() as stand_ins:
        sent = code.pack()
    if sent.kept_keys or stand_ins:
        raise NotSerializable(
            "a setup runs in the notebook too, so it cannot use a value that is on the cluster. "
            "Fetch it first, with .get()."
        )
    packed = setups.NotebookSetup(
        name,
        code.source,
        code.filename,
        pieces.restore(pieces.flatten(sent.payload)),  # a copy, since arrays may change
        sent.modules,
        files,
        _digests(code, current.namespace),
        current.cell_id,
    )
    with contextlib.closing(CellOutput()) as output:
        for note in sent.notes:
            output.note(note)
        if connection := current.joined():
            capture_for_setup(packed, connection, output)
            output.clear_status()
    return packed


def _digests(code: Code, namespace: dict[str, Any]) -> dict[str, str]:
    names = {*shipping.analyse(code.source).reads, *code.also, *code.hidden}
    namespace.update(code.hidden)
    try:
        return shipping.stable_digests(names, namespace, reducers=plain_ray.reducers())
    finally:
        for name in code.hidden:
            del namespace[name]


def _run_here(code: Code, tree: ast.Module, namespace: dict[str, Any]) -> object:
    if not code.source:
        setup_values.run_function(code.hidden[CALL_FUNCTION], namespace)
        return None
    last = tree.body.pop() if isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, code.filename, "exec"), namespace)
    if not isinstance(last, ast.Expr):
        return None
    value = eval(compile(ast.Expression(last.value), code.filename, "eval"), namespace)
    return None if code.source.rstrip().endswith(";") else value
