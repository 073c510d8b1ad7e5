"""Finds the notebook variables that a cell's code may need."""

import ast
import functools
import symtable
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ipyray_runtime.shipping.analysis import embedded
from ipyray_runtime.shipping.recursion import deeply

_LOOKUPS = ("globals", "locals", "vars", "dir")
_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass(frozen=True)
class CellNames:
    """What a cell's text says about the variables that it uses."""

    # Names whose earlier value the cell may need.
    reads: frozenset[str]
    # Names that it may bind.
    assigns: frozenset[str]
    # Those of `reads` that it only deletes, whose values need not travel.
    only_deleted: frozenset[str]
    # Words in strings that may be evaluated. They travel if they can.
    mentions: frozenset[str]
    attributes: frozenset[str]
    # Names on which it calls `.resize()`.
    resized: frozenset[str]
    # The function, such as "eval", through which it may use variables that it does not name.
    looks_up: str
    # Whether it may run a query that is in a variable.
    runs_sql: bool


@functools.lru_cache(maxsize=256)
def analyse(source: str) -> CellNames:
    """Analyse Python source. Raises SyntaxError."""
    tree = ast.parse(source, "<cell>")
    flow = deeply(lambda: _follow(tree))  # a long sum or `elif` chain is a deep tree
    attributes, called, resized, strings = set(), set(), set(), []
    for node in (node for root in (tree, *flow.embedded) for node in ast.walk(root)):
        if isinstance(node, ast.Attribute):
            attributes.add(node.attr)
            if node.attr == "resize" and isinstance(node.value, ast.Name):
                resized.add(node.value.id)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            strings.append(node.value)
        elif isinstance(node, ast.Call):
            flow.looks_up = flow.looks_up or _lookup(node)
            name = getattr(node.func, "id", None) or getattr(node.func, "attr", "")
            # model.eval() evaluates nothing.
            if node.args or isinstance(node.func, ast.Name) or name in embedded.SQL_RUNNERS:
                called.add(name)
    if flow.looks_up:
        called.add("eval")
    called |= {"duckdb"} & (flow.reads | flow.assigns)
    return CellNames(
        reads=frozenset(flow.reads | flow.deletes),
        assigns=frozenset(flow.assigns),
        only_deleted=frozenset(() if "eval" in called else flow.deletes - flow.reads),
        mentions=frozenset(embedded.names_in_strings(strings, called)),
        attributes=frozenset(attributes),
        resized=frozenset(resized),
        looks_up=flow.looks_up,
        runs_sql=embedded.runs_sql(called),
    )


def _follow(tree: ast.Module) -> "_Flow":
    flow = _Flow()
    flow.run(tree.body)
    flow.read_all(name for used in flow.functions.values() for name in used)
    return flow


def _lookup(call: ast.Call) -> str:
    name = call.func.id if isinstance(call.func, ast.Name) else ""
    if name in ("eval", "exec") and len(call.args) == 1:
        return "" if isinstance(call.args[0], ast.Constant) else name
    return name if name in _LOOKUPS and not call.args else ""


def _scope_names(node: ast.AST) -> tuple[set[str], set[str]]:
    """The globals that the scopes nested in a definition or expression read, and assign."""
    source = ast.unparse(node)
    if isinstance(node, ast.expr):
        # Inside a coroutine, so that `await` is allowed and a walrus binds a global.
        targets = [n.target.id for n in ast.walk(node) if isinstance(n, ast.NamedExpr)]
        declared = f"global {', '.join(targets)}; " if targets else ""
        source = f"async def cell(): {declared}({source})"
    reads: set[str] = set()
    writes: set[str] = set()
    pending = symtable.symtable(source, "<cell>", "exec").get_children()
    while pending:
        table = pending.pop()
        pending += table.get_children()
        in_class = table.get_type() == "class"
        for symbol in table.get_symbols():
            name = symbol.get_name()
            explicit = symbol.is_declared_global()
            # A class body falls back to the global of a name that it has not bound yet, and
            # `total += 1` is not marked as a reference.
            if (symbol.is_global() and not symbol.is_parameter()) or (
                in_class and symbol.is_local() and symbol.is_referenced()
            ):
                if symbol.is_referenced() or explicit:
                    reads.add(name)
                if explicit and symbol.is_assigned():
                    writes.add(name)
    if isinstance(node, ast.ClassDef):
        updated = (n.target for n in ast.walk(node) if isinstance(n, ast.AugAssign))
        in_methods = {
            id(n) for f in node.body if isinstance(f, ast.FunctionDef) for n in ast.walk(f)
        }
        reads.update(t.id for t in updated if isinstance(t, ast.Name) and id(t) not in in_methods)
    return reads, writes


class _Flow(ast.NodeVisitor):
    """Follows top-level code in the order that it runs, knowing which names are surely bound."""

    def __init__(self) -> None:
        self.reads: set[str] = set()
        self.assigns: set[str] = set()
        self.deletes: set[str] = set()
        self.bound: set[str] = set()
        # The globals of each function that the cell defines, which count wherever it is named.
        self.functions: dict[str, set[str]] = {}
        self.embedded: list[ast.Module] = []
        self.looks_up = ""

    def run(self, nodes: Iterable[ast.AST | None]) -> None:
        for node in nodes:
            if node is not None:
                self.visit(node)

    def maybe(self, nodes: Iterable[ast.AST | None]) -> set[str]:
        """Follow code that may not run, or not to its end. Returns what is bound if it does."""
        before = set(self.bound)
        self.run(nodes)
        after, self.bound = self.bound, before
        return after

    def read_all(self, names: Iterable[str]) -> None:
        pending = list(names)
        followed = set()
        while pending:
            name = pending.pop()
            if name not in self.bound:
                self.reads.add(name)
            if name not in followed:
                followed.add(name)
                pending += self.functions.get(name, ())

    def bind(self, name: str) -> None:
        self.assigns.add(name)
        self.bound.add(name)

    def visit_Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Load):
            self.read_all([node.id])
        elif isinstance(node.ctx, ast.Store):
            self.bind(node.id)
        else:
            # Sent even when the cell binds it first, or the notebook's own would survive.
            self.deletes.add(node.id)
            self.bound.add(node.id)

    def visit_Assign(self, node: ast.Assign) -> None:
        self.run([node.value, *node.targets])

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Name):
            self.read_all([node.target.id])
        self.run([node.value, node.target])

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        binds = node.value is not None or not isinstance(node.target, ast.Name)
        self.run([node.value, node.target if binds else None, node.annotation])

    def visit_NamedExpr(self, node: ast.NamedExpr) -> None:
        self.run([node.value, node.target])

    def visit_alias(self, node: ast.alias) -> None:
        if node.name != "*":
            self.bind(node.asname or node.name.partition(".")[0])

    def visit_BoolOp(self, node: ast.BoolOp) -> None:
        self.visit(node.values[0])
        self.maybe(node.values[1:])

    def visit_Compare(self, node: ast.Compare) -> None:
        self.run([node.left, node.comparators[0]])
        self.maybe(node.comparators[1:])

    def visit_Dict(self, node: ast.Dict) -> None:
        self.run(part for pair in zip(node.keys, node.values, strict=True) for part in pair)

    def visit_Assert(self, node: ast.Assert) -> None:
        self.maybe([node.test, node.msg])

    def visit_If(self, node: ast.If) -> None:
        self.visit(node.test)
        self.bound = self.maybe(node.body) & self.maybe(node.orelse)

    def visit_IfExp(self, node: ast.IfExp) -> None:
        self.visit(node.test)
        self.bound = self.maybe([node.body]) & self.maybe([node.orelse])

    def visit_While(self, node: ast.While) -> None:
        self.visit(node.test)
        self.maybe(node.body)
        self.maybe(node.orelse)

    def visit_For(self, node: ast.For | ast.AsyncFor) -> None:
        self.visit(node.iter)
        self.maybe([node.target, *node.body])
        self.maybe(node.orelse)

    visit_AsyncFor = visit_For

    def visit_With(self, node: ast.With | ast.AsyncWith) -> None:
        self.run(node.items[:1])
        # A context manager may swallow an exception, and so skip the rest.
        self.maybe([*node.items[1:], *node.body])

    visit_AsyncWith = visit_With

    def visit_Try(self, node: ast.Try | ast.TryStar) -> None:
        endings = [self.maybe([*node.body, *node.orelse])]
        endings += [self.maybe([handler]) for handler in node.handlers]
        self.run(node.finalbody)
        self.bound |= set.intersection(*endings)

    visit_TryStar = visit_Try

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> None:
        self.run([node.type])
        if node.name:
            self.bind(node.name)
            self.deletes.add(node.name)  # as Python does when the handler ends
        self.run(node.body)

    def visit_Match(self, node: ast.Match) -> None:
        self.visit(node.subject)
        for case in node.cases:
            self.maybe([case])

    def visit_match_case(self, node: ast.match_case) -> None:
        self.visit(node.pattern)
        for pattern in ast.walk(node.pattern):
            if name := getattr(pattern, "name", None) or getattr(pattern, "rest", None):
                self.bind(name)
        self.run([node.guard, *node.body])

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        self.run([*node.decorator_list, node.args, node.returns])
        reads, writes = _scope_names(node)
        self.assigns |= writes
        self.bind(node.name)
        self._magics_within(node)
        self.functions[node.name] = reads | self.functions.get(node.name, set())
        if node.decorator_list:
            self.read_all([node.name])

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self.run([*node.decorator_list, *node.bases, *node.keywords])
        reads, writes = _scope_names(node)
        self.assigns |= writes
        # Methods name their own class, and only the body itself can mean an earlier one.
        in_body = any(name.id == node.name for name in _names_outside_functions(node))
        self.read_all(reads if in_body else reads - {node.name})
        self._magics_within(node)
        self.bind(node.name)

    def visit_Call(self, node: ast.Call) -> None:
        self.generic_visit(node)
        self._magic(node, top_level=True)

    def generic_visit(self, node: ast.AST) -> None:
        if isinstance(node, _SCOPES):
            reads, writes = _scope_names(node)
            self.assigns |= writes
            self.read_all(reads)
        else:
            super().generic_visit(node)

    def _magics_within(self, node: ast.AST) -> None:
        for call in ast.walk(node):
            if isinstance(call, ast.Call):
                self._magic(call, top_level=False)

    def _magic(self, call: ast.Call, *, top_level: bool) -> None:
        match call.func:
            case ast.Attribute(ast.Call(ast.Name("get_ipython")), method):
                texts = [str(a.value) for a in call.args if isinstance(a, ast.Constant)]
            case _:
                return
        for text in texts[:2]:  # the body of a cell magic is not expanded
            self.maybe(embedded.expansions(text))
        if method in ("run_line_magic", "run_cell_magic") and len(texts) in (2, 3):
            trees, in_place = embedded.magic_code(*texts)
            self.embedded += trees
            (self.run if in_place and top_level else self.maybe)(trees)
            if texts[0] in embedded.LIST_VARIABLES:
                self.looks_up = "globals"


def _names_outside_functions(node: ast.AST) -> Iterator[ast.Name]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Name):
            yield child
        elif isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            heading = [*child.decorator_list, child.args, *filter(None, [child.returns])]
            yield from (n for part in heading for n in ast.walk(part) if isinstance(n, ast.Name))
        else:
            yield from _names_outside_functions(child)
