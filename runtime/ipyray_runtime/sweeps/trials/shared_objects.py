"""Finds the values that must be stored together, such as a model and its optimizer."""

import inspect
from collections.abc import Iterable
from typing import Any

from ipyray_runtime.log import suppress
from ipyray_runtime.shipping.memory import plan_regions
from ipyray_runtime.shipping.paths import Untransportable
from ipyray_runtime.shipping.writer import Segment, Writer

_IMMUTABLE = (str, bytes, tuple, frozenset)


def linked_groups(values: dict[str, Any], namespace: dict[str, Any]) -> list[list[str]]:
    """The names, with those whose values share a mutable object or memory in one group."""
    groups = [[name] for name in values]
    if len(groups) < 2:
        return groups
    writer, segments = Writer(namespace, {}), []
    for name, value in values.items():
        with suppress(Untransportable):  # It stays alone, and storing it says why.
            segments.append(writer.pickle(name, value))
    for names in _sharers(segments, writer):
        joined = {name for group in groups if not names.isdisjoint(group) for name in group}
        groups = [group for group in groups if joined.isdisjoint(group)]
        groups.append([name for name in values if name in joined])
    return groups


def _sharers(segments: list[Segment], writer: Writer) -> Iterable[frozenset[str]]:
    holders: dict[int, set[str]] = {}
    shared = []
    for segment in segments:
        for node in segment.nodes:
            if not isinstance(node, _IMMUTABLE):
                if id(node) in holders:
                    shared.append(node)
                holders.setdefault(id(node), set()).add(segment.name)
    # Two values are not linked by a class that both use, by its attributes, or by a function.
    kinds = {type(node) for segment in segments for node in segment.nodes}
    of_classes = {id(it) for kind in kinds for base in kind.__mro__ for it in vars(base).values()}
    definitions = [node for node in shared if id(node) in of_classes or _is_definition(node)]
    for node in writer.pickle("", definitions).nodes:
        holders.pop(id(node), None)
    owner = {id(span): segment.name for segment in segments for span in segment.spans}
    regions = plan_regions(span for segment in segments for span in segment.spans)
    by_memory = ({owner[id(span)] for span in region.spans} for region in regions)
    return {frozenset(names) for names in (*holders.values(), *by_memory) if len(names) > 1}


def _is_definition(node: Any) -> bool:
    """A closure or a bound method is not one: it holds objects of the trial's."""
    if not inspect.isroutine(node):
        return isinstance(node, type)
    return not (getattr(node, "__closure__", None) or hasattr(node, "__self__"))
