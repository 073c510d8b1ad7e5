"""A trial's config, with what it drew in place of the ranges that are inside a choice."""

import ast
import functools
from collections.abc import Callable, Mapping
from typing import Any

from ipyray_runtime.log import suppress
from ipyray_runtime.sweeps.search_space import entries, space
from ipyray_runtime.sweeps.search_space.domains import Domain
from ipyray_runtime.sweeps.search_space.entries import Entry

Config = Mapping[str, Entry]


def value(config: Config, name: str, load: Callable[[Entry], Any]) -> Any:
    """What the trial had for a dimension. `load` gives the object that an entry stands for."""

    def drawn(inner: str, domain: Domain) -> Any:
        return value(config, inner, load) if inner in config else domain

    return space.substitute_inside(load(config.get(name)), drawn, name)


def whole(template: Any, config: Config, load: Callable[[Entry], Any]) -> dict[str, Any]:
    """The space as the trial had it, followed by the dimensions of the cell itself."""
    filled = space.substitute(template, lambda name, _: value(config, name, load))
    inside = tuple(f"{name}/" for name in space.names(template))
    others = (name for name in config if not f"{name}/".startswith(inside))
    return dict(filled) | {name: value(config, name, load) for name in others}


def drawn_entries(config: Config) -> dict[str, Entry]:
    """For tables, which load no object."""

    def drawn(name: str, entry: Entry) -> Entry:
        if isinstance(entry, dict) and "drawn" in entry:
            return entry["drawn"]
        if not entries.is_opaque(entry) or _outline(entry["label"]) is None:
            return entry
        filled = value(config, name, _from_label)
        return entry if space.has_ranges(filled) else entries.entry_of(filled)

    return {name: drawn(name, entry) for name, entry in config.items()}


def _from_label(entry: Entry) -> Any:
    outline = _outline(entry["label"]) if entries.is_opaque(entry) else None
    return entries.value_of(entry) if outline is None else outline


@functools.lru_cache(maxsize=1024)
def _outline(label: str) -> Any:
    """A choice with ranges in it, from its label: older versions stored no "drawn" entry."""
    if "tune." in label:
        with suppress(SyntaxError, ValueError, TypeError):  # It was cut short, or holds an object.
            tree = ast.parse(label.replace("(<lambda>)", "()"), mode="eval")
            outline = ast.literal_eval(_AnyRange().visit(tree))
            return outline if space.has_ranges(outline) else None
    return None


class _AnyRange(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.expr:
        is_range = ast.unparse(node.func).startswith("tune.")
        return ast.parse("{'grid_search': [0]}", mode="eval").body if is_range else node
