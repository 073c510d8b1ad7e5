"""The names in the user's code: cells, the script, and local modules."""

import ast
import linecache
import sys
from collections.abc import Iterable

from ipyray_runtime.shipping.analysis.embedded import parse


class Vocabulary:
    """It only grows. `version` rises when what workers must know of it does."""

    def __init__(self) -> None:
        # What import statements name. One such as `a.b` may be a module or an attribute.
        self.imports: dict[str, None] = {}
        self.packages: set[str] = set()
        # Attributes that are assigned or deleted, alone and with the name before their dot.
        self.assigned: set[str] = set()
        self.assigned_on: set[tuple[str, str]] = set()
        self.mentioned: set[str] = set()
        self.called: set[str] = set()
        self.version = 0
        self._aliases: dict[str, str] = {}
        self._sources: set[int] = set()
        self._files: set[str] = set()

    def add_source(self, source: str | bytes) -> None:
        if (key := hash(source)) not in self._sources:
            self._sources.add(key)
            if tree := parse(source):
                self.visit(tree)

    def add_arrived(self) -> None:
        """On a worker: the cells and local modules whose code has come, for its tracebacks."""
        for name in linecache.cache.keys() - self._files:
            self._files.add(name)
            entry = linecache.cache.get(name, ())
            if len(entry) == 4 and entry[1] is None:
                self.add_source("".join(entry[2]))

    def visit(self, tree: ast.AST) -> ast.AST:
        """As one of IPython's `ast_transformers`, it sees each cell before it runs."""
        before = len(self.imports), len(self.assigned)
        for node in ast.walk(tree):
            if type(node) is ast.Attribute:
                self._attribute(node)
            elif type(node) is ast.Call:
                self._call(node)
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                self.called.update(map(self._last_name, node.decorator_list))
            elif type(node) is ast.Import:
                self._import("", node.names)
            elif type(node) is ast.ImportFrom and node.module and not node.level:
                self._import(f"{node.module}.", node.names)
        self.version += before != (len(self.imports), len(self.assigned))
        return tree

    def imported_modules(self) -> list[str]:
        names = (it for name in self.imports for it in (name.rpartition(".")[0], name))
        return [name for name in dict.fromkeys(names) if name in sys.modules]

    def _attribute(self, node: ast.Attribute) -> None:
        self.mentioned.add(node.attr)
        if not isinstance(node.ctx, ast.Load):
            self._assign(node.value, node.attr)

    def _assign(self, target: ast.expr, attribute: str) -> None:
        if (name := self._last_name(target)) != "self":
            self.assigned.add(attribute)
            self.assigned_on.add((name, attribute))

    def _call(self, node: ast.Call) -> None:
        name = self._last_name(node.func)
        self.called.add(name)
        match name, node.args:
            case "setattr" | "delattr" | "object", [target, ast.Constant(str(attribute)), *_]:
                self._assign(target, attribute)  # the last is `mock.patch.object`
            case "setattr" | "delattr", [target, *_]:
                self.assigned_on.add((self._last_name(target), "*"))
            case "patch", [ast.Constant(str(dotted)), *_]:
                self.assigned.add(dotted.rpartition(".")[2])
                self.packages.add(dotted.partition(".")[0])

    def _import(self, prefix: str, aliases: Iterable[ast.alias]) -> None:
        for alias in aliases:
            self.imports[prefix + alias.name] = None
            self.packages.add((prefix + alias.name).partition(".")[0])
            last = alias.name.rpartition(".")[2]
            self.mentioned.add(last)
            if alias.asname:
                self._aliases[alias.asname] = last

    def _last_name(self, node: ast.AST) -> str:
        if isinstance(node, ast.Name):
            return self._aliases.get(node.id, node.id)
        return node.attr if isinstance(node, ast.Attribute) else ""
