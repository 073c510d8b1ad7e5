"""Under `%autoremote`, which of a cell's statements stay in the kernel."""

import ast
import itertools
import re
from collections.abc import Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from IPython.core.inputtransformer2 import TransformerManager

from ipyray_runtime.log import suppress

OWN_MAGICS = frozenset({"actor", "autoremote", "cluster", "local", "remote", "tune", "why"})
# A worker's shell has no extensions, history or front end. So only these go there: the magics that
# run the user's code, and those that are shell commands.
_WRAPPERS = frozenset({"time", "timeit", "prun", "capture"})
_COMMANDS = frozenset(
    {"!", "sx", "system", "sc", "bash", "sh", "script", "python", "python3", "perl", "ruby"}
    | {"ls", "ll", "cat", "cp", "mv", "rm", "mkdir", "rmdir"}
)
_ON_A_WORKER = _WRAPPERS | _COMMANDS | {"run"}
# Workers take their packages from the kernel's environment.
_INSTALLS = re.compile(r"\b(pip[\d.]*|conda|mamba|micromamba)\s+(-\S+\s+)*(un)?install\b")
_ITEMS_SEEN = 100


class Stretch(NamedTuple):
    """Statements that follow each other and run in one place."""

    statements: list[ast.stmt]
    in_kernel: bool


class Magic(NamedTuple):
    """`!` is the name of a shell command, and `get_ipython()` of any other use of the shell."""

    name: str
    line: str = ""
    body: str = ""

    @property
    def needs_kernel(self) -> bool:
        installs = self.name in _COMMANDS and _INSTALLS.search(f"{self.line}\n{self.body}")
        return bool(installs) or self.name not in _ON_A_WORKER


def uses_ipyray(tree: ast.Module, namespace: Mapping[str, Any]) -> bool:
    """Such a cell is all the kernel's, since remote code cannot steer ipyray's work."""
    unmarked = (it for it in tree.body if not _is_local_block(it, namespace))
    return any(_names_ipyray(node, namespace) for it in unmarked for node in _walk(it))


def divide(tree: ast.Module, namespace: Mapping[str, Any]) -> list[Stretch]:
    held = [it for it in tree.body if _is_local_block(it, namespace) or kernel_magic(it)]
    lines = {line for it in held for line in lines_of(it)}
    # By lines, so that `a; b` stays together.
    groups = itertools.groupby(tree.body, lambda it: not lines.isdisjoint(lines_of(it)))
    return [Stretch(list(statements), in_kernel) for in_kernel, statements in groups]


def lines_of(statement: ast.stmt) -> range:
    first = min(it.lineno for it in (statement, *getattr(statement, "decorator_list", ())))
    return range(first, (statement.end_lineno or first) + 1)


def kernel_magic(statement: ast.stmt) -> str:
    """What keeps a statement in the kernel, as the user would call it."""
    for node in _walk(statement):
        match node:
            case ast.Expr(ast.Name("exit" | "quit" as name)):
                return name
            case ast.Call(ast.Name("exit" | "quit" as name)):
                return f"{name}()"
        if (magic := _magic(node)) and magic.needs_kernel:
            if magic.name in _COMMANDS:
                return "an install"
            return magic.name if magic.name.endswith(")") else f"%{magic.name}"
    return ""


def does_other_work(statement: ast.stmt) -> bool:
    """Whether a block calls more than magics and `print`, which the user meant for the cluster."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return False
    calls = (node for node in _walk(statement) if isinstance(node, ast.Call))
    called = (ast.unparse(call.func).partition("(")[0] for call in calls)
    return any(name not in {"get_ipython", "print", "exit", "quit"} for name in called)


def _walk(root: ast.AST) -> Iterator[ast.AST]:
    """Also through the code that `%%time` and its kin are given as text."""
    for node in ast.walk(root):
        yield node
        if (magic := _magic(node)) and magic.name in _WRAPPERS:
            for text in (magic.line, magic.body):
                with suppress(SyntaxError, ValueError):  # options, or the magic's to report
                    yield from _walk(ast.parse(TransformerManager().transform_cell(text)))


def _magic(node: ast.AST) -> Magic | None:
    match node:
        case ast.Call(ast.Attribute(ast.Call(ast.Name("get_ipython")), method), arguments):
            texts = [str(it.value) for it in arguments if isinstance(it, ast.Constant)]
            if method in ("system", "getoutput"):
                return Magic("!", *texts[:1])
            if method in ("run_line_magic", "run_cell_magic") and texts:
                return Magic(*texts[:3])
            return Magic("get_ipython()")
        case ast.Attribute(ast.Attribute(ast.Call(ast.Name("get_ipython")))):
            return Magic("get_ipython()")
    return None


def _names_ipyray(node: ast.AST, namespace: Mapping[str, Any]) -> bool:
    match node:
        case ast.Import(names):
            return any(_is_ours(alias.name) for alias in names)
        case ast.ImportFrom(str(module)):
            return _is_ours(module)
        case ast.Name(name, ast.Load()):
            return _steers(namespace.get(name))
    magic = _magic(node)
    return magic is not None and magic.name in OWN_MAGICS


def _steers(value: object, *, inside: bool = False) -> bool:
    """ipyray, its functions and its handles, but for a `Ref`, which is its value on a worker."""
    kind = type(value)
    if kind in (list, tuple, dict) and not inside:
        items: Any = value.values() if isinstance(value, dict) else value
        return any(_steers(it, inside=True) for it in itertools.islice(items, _ITEMS_SEEN))
    if kind is ModuleType:
        return _is_ours(vars(value).get("__name__"))
    if kind is FunctionType:
        return _is_ours(value.__module__)
    return _is_ours(kind.__module__) and kind.__module__ != "ipyray.handles.ref"


def _is_ours(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] == "ipyray"


def _is_local_block(statement: ast.stmt, namespace: Mapping[str, Any]) -> bool:
    from ipyray.api.autoremote import local

    match statement:
        case ast.With([ast.withitem(ast.Call(ast.Attribute(ast.Name(module), "local"))), *_]):
            return _steers(namespace.get(module))
        case ast.With([ast.withitem(ast.Call(ast.Name(name))), *_]):
            return namespace.get(name) is local
    return False
