"""Finds the `tune.*` ranges in a cell, names them, and rewrites each to give the trial's value."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

HOOK = "__ipyray_dimension__"
Aliases = tuple[tuple[str, str], ...]

RANGES = frozenset(
    {
        "uniform", "quniform", "loguniform", "qloguniform", "randint", "qrandint", "lograndint",
        "qlograndint", "randn", "qrandn", "choice", "grid_search", "sample_from",
    }
)  # fmt: skip
_HOMES = frozenset(
    {
        "ray.tune", "ray.tune.search.sample", "ray.tune.search.variant_generator", "ipyray.tune",
        "ipyray_runtime.sweeps.tune",
    }
)  # fmt: skip
# Code below one of these may not run in every trial.
_UNCERTAIN = (
    ast.If, ast.IfExp, ast.For, ast.AsyncFor, ast.While, ast.Try, ast.Match, ast.BoolOp, ast.Lambda,
    ast.FunctionDef, ast.AsyncFunctionDef, ast.ListComp, ast.SetComp, ast.DictComp,
    ast.GeneratorExp,
)  # fmt: skip


@dataclass(frozen=True)
class Site:
    """`certain`: every trial gets there. `repeats`: it is a comprehension's whole element."""

    name: str
    certain: bool
    repeats: bool
    random: bool  # no grid


def aliases(namespace: Mapping[str, Any]) -> Aliases:
    """The variables through which a range could be reached, each with its full name."""
    found = []
    for name, value in list(namespace.items()):
        if type(value) is FunctionType and value.__module__ in _HOMES:
            found.append((name, f"{value.__module__}.{value.__name__}"))
        elif type(value) is ModuleType and value.__name__ in (*_HOMES, "ray", "ipyray"):
            found.append((name, value.__name__))
    return tuple(found)


def rewrite(tree: ast.Module, known: Aliases = ()) -> list[Site]:
    """Turn each range into `HOOK(position, range)` in place, and return the sites by position."""
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    imported = {"tune": "ray.tune"} | dict(known) | dict(_imports(tree))
    calls = [
        node for node in parents if isinstance(node, ast.Call) and _is_range(node.func, imported)
    ]
    calls.sort(key=lambda call: (call.lineno, call.col_offset))
    sites: list[Site] = []
    taken: dict[str, list[dict[ast.AST, bool]]] = {}
    for call in calls:
        steps = list(_upwards(call, parents))
        name = _free_name(_receiver(call, steps), _branches(steps), taken)
        parent = parents[call]
        repeats = isinstance(parent, ast.ListComp | ast.GeneratorExp) and parent.elt is call
        certain = not any(isinstance(node, _UNCERTAIN) for _, node in steps)
        sites.append(
            Site(name, certain, repeats, not ast.unparse(call.func).endswith("grid_search"))
        )
    for position, call in enumerate(calls):
        inner = ast.copy_location(ast.Call(call.func, call.args, call.keywords), call)
        call.func = ast.copy_location(ast.Name(HOOK, ast.Load()), call)
        call.args, call.keywords = [ast.copy_location(ast.Constant(position), call), inner], []
    return sites


def _imports(tree: ast.Module) -> Iterator[tuple[str, str]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.asname, alias.name) for alias in node.names if alias.asname)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                yield alias.asname or alias.name, f"{node.module}.{alias.name}"


def _is_range(callee: ast.expr, imported: dict[str, str]) -> bool:
    attributes: list[str] = []
    while isinstance(callee, ast.Attribute):
        attributes.insert(0, callee.attr)
        callee = callee.value
    if not isinstance(callee, ast.Name):
        return False
    root = imported.get(callee.id, callee.id)
    home, _, function = ".".join([root, *attributes]).rpartition(".")
    return home in _HOMES and function in RANGES


def _upwards(node: ast.AST, parents: dict[ast.AST, ast.AST]) -> Iterator[tuple[ast.AST, ast.AST]]:
    while node in parents:
        yield node, parents[node]
        node = parents[node]


def _receiver(call: ast.Call, steps: list[tuple[ast.AST, ast.AST]]) -> str:
    """The nearest variable, keyword or key, with the position in any list on the way to it."""
    positions: list[int] = []
    fallback = _target_name(call.func, [])
    for child, parent in steps:
        if name := _name_given(parent, child, positions):
            return "/".join([name, *map(str, positions)])
        if isinstance(parent, ast.stmt):
            break
        if isinstance(parent, ast.List | ast.Tuple) and len(parent.elts) > 1:
            positions.insert(0, next(i for i, item in enumerate(parent.elts) if item is child))
        elif isinstance(parent, ast.Call) and child is not parent.func:
            positions.clear()
            fallback = _target_name(parent.func, [])
    return fallback or "value"


def _name_given(parent: ast.AST, child: ast.AST, positions: list[int]) -> str | None:
    match parent:
        case ast.keyword(arg=name):
            return name
        case ast.Dict(keys=keys, values=values):
            key = next((k for k, v in zip(keys, values, strict=True) if v is child), None)
            return str(key.value) if isinstance(key, ast.Constant) else None
        case ast.Assign(targets=[target, *_]):
            return _target_name(target, positions)
        case ast.AnnAssign() | ast.AugAssign() | ast.NamedExpr():
            return _target_name(parent.target, positions)
        case ast.arguments():
            positional = [*parent.posonlyargs, *parent.args]
            pairs = [
                *zip(positional[::-1], parent.defaults[::-1], strict=False),
                *zip(parent.kwonlyargs, parent.kw_defaults, strict=True),
            ]
            return next((argument.arg for argument, default in pairs if default is child), None)
    return None


def _target_name(target: ast.expr, positions: list[int]) -> str | None:
    match target:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
        case ast.Subscript(slice=ast.Constant(value=str(key))):
            return key
        case ast.Subscript(value=inner) | ast.Starred(value=inner):
            return _target_name(inner, [])
        case ast.Tuple(elts=items) | ast.List(elts=items) if items:
            position = positions.pop(0) if positions else 0
            return _target_name(items[min(position, len(items) - 1)], positions)
    return None


def _branches(steps: list[tuple[ast.AST, ast.AST]]) -> dict[ast.AST, bool]:
    """For each `if` around a site, whether the site is in its first branch."""
    sides: dict[ast.AST, bool] = {}
    for child, parent in steps:
        if isinstance(parent, ast.If) and child is not parent.test:
            sides[parent] = child in parent.body
        elif isinstance(parent, ast.IfExp) and child is not parent.test:
            sides[parent] = child is parent.body
    return sides


def _free_name(
    wanted: str, sides: dict[ast.AST, bool], taken: dict[str, list[dict[ast.AST, bool]]]
) -> str:
    """Sites share a name only if no trial can reach both."""
    name, count = wanted, 1
    while not all(
        any(other.get(fork, side) != side for fork, side in sides.items())
        for other in taken.get(name, [])
    ):
        count += 1
        name = f"{wanted}_{count}"
    taken.setdefault(name, []).append(sides)
    return name
