"""Recognises a cell that ends in an RLlib config, before it has run."""

import ast
import dataclasses
import importlib.util
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any

from IPython.core.error import UsageError

from ipyray.sweeps.options import Options
from ipyray_runtime.engine import rllib
from ipyray_runtime.errors import IpyrayError

_EXTRA = {"gymnasium": "gymnasium", "torch": "torch", "tree": "dm-tree", "lz4": "lz4"}
# After one of these, the value is no longer a config.
_LEAVING = frozenset({"build", "build_algo", "to_dict", "get", "validate", "freeze"})


def completed(options: Options, source: str, namespace: Mapping[str, Any]) -> Options:
    """For an RLlib cell, the options with its metric and mode. Otherwise as they were."""
    cell = _Cell(ast.parse(source), namespace)
    if cell.from_rllib:
        require_extra()
    ending = cell.ending()
    if options.tuner or ending is None or not cell.is_config(ending, frozenset()):
        return options
    if not options.stop:
        raise UsageError(
            "%%tune: RLlib trains until it is told to stop. Add --stop, as in "
            f"--stop training_iteration=20 or --stop {rllib.METRIC}=150,env_steps=100000"
        )
    metric = options.metric or rllib.METRIC
    # A return is to be raised by definition. Of any other metric, that would be a guess.
    mode = options.mode or ("max" if str(metric).rpartition("/")[2] == rllib.METRIC else None)
    return dataclasses.replace(options, metric=metric, mode=mode)


def require_extra() -> None:
    missing = [name for module, name in _EXTRA.items() if not importlib.util.find_spec(module)]
    if missing:
        raise IpyrayError(
            f"RLlib needs {', '.join(missing)}, which this kernel lacks. "
            'Install them with: %pip install "ray[rllib]" "gymnasium[classic-control]" torch'
        )


class _Cell:
    def __init__(self, tree: ast.Module, namespace: Mapping[str, Any]) -> None:
        self._tree = tree
        self._namespace = namespace
        self.from_rllib = set(_imported_from_rllib(tree))

    def ending(self) -> ast.expr | None:
        last = self._tree.body[-1] if self._tree.body else None
        return last.value if isinstance(last, ast.Expr) else None

    def is_config(self, node: ast.expr, seen: frozenset[str]) -> bool:
        """Whether it is a config, or a class or function that makes one."""
        match node:
            case ast.Call(func=callee):
                return self.is_config(callee, seen)
            case ast.Attribute(attr=name, value=owner):
                if name == "get_default_config" or self._is_rllibs_config(name, owner):
                    return True
                return name not in _LEAVING and self.is_config(owner, seen)
            case ast.IfExp(body=first, orelse=second):
                return self.is_config(first, seen) or self.is_config(second, seen)
            case ast.Name(id=name) if name not in seen:
                if name in self.from_rllib:
                    return name.endswith("Config")
                if values := list(self._values_of(name)):
                    rebuilt = all(_root(value) == name for value in values)
                    if rebuilt and self._holds_config(self._namespace.get(name)):
                        return True
                    return any(self._gives(value, seen | {name}) for value in values)
                return self._holds_config(self._namespace.get(name))
        return False

    def _gives(self, value: ast.expr, seen: frozenset[str]) -> bool:
        # `tune.choice([PPOConfig(), DQNConfig()])` is a config too.
        match value:
            case ast.Call(
                func=ast.Attribute(attr="choice" | "grid_search"), args=[ast.List(items)]
            ):
                return any(self.is_config(item, seen) for item in items)
        return self.is_config(value, seen)

    def _is_rllibs_config(self, name: str, owner: ast.expr) -> bool:
        """As in `ppo.PPOConfig`."""
        root = _root(owner)
        module = getattr(self._namespace.get(root), "__name__", "")
        from_rllib = root in self.from_rllib or str(module).startswith("ray.rllib")
        return name.endswith("Config") and from_rllib

    def _values_of(self, name: str) -> Iterator[ast.expr]:
        """What the cell assigns to a name, or returns from a function of that name."""
        for node in ast.walk(self._tree):
            match node:
                case ast.Assign(targets=[ast.Name(id=target), *_], value=value) if target == name:
                    yield value
                case ast.AnnAssign(target=ast.Name(id=target), value=ast.expr() as value):
                    yield from [value] * (target == name)
                case ast.FunctionDef(name=defined) if defined == name:
                    returns = (each for each in ast.walk(node) if isinstance(each, ast.Return))
                    yield from (each.value for each in returns if each.value)

    def _holds_config(self, value: object) -> bool:
        if isinstance(value, FunctionType):
            return _makes_config(value.__code__, value.__globals__)
        return _is_config_or_class(value)


def _is_config_or_class(value: object) -> bool:
    return issubclass(value if isinstance(value, type) else type(value), rllib.config_class() or ())


def _makes_config(code: CodeType, scope: Mapping[str, Any]) -> bool:
    """A helper of the notebook's that uses a config and builds no algorithm from it."""
    names = set(code.co_names)
    uses = any(_is_config_or_class(scope.get(name)) for name in names)
    imports = any(name.startswith("ray.rllib.algorithms") for name in names)
    return (uses or imports) and not names & {"build", "build_algo", "report"}


def _imported_from_rllib(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("ray.rllib"):
            yield from (alias.asname or alias.name for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (a.asname or "ray" for a in node.names if a.name.startswith("ray.rllib"))


def _root(node: ast.expr) -> str:
    while isinstance(node, ast.Call | ast.Attribute):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""
