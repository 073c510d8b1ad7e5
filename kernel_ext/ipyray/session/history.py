"""Finding the objects that nothing holds but IPython's record of past results."""

import collections
import gc
import re
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

HISTORY_NAME = re.compile(r"_{1,3}|_\d+")

_CONTAINERS = (list, tuple, dict, set, frozenset)
_LOOKED_AT_MOST = 200_000


def held_only_by_history(shell: "InteractiveShell", kind: type) -> set[int]:
    """The ids of the instances of `kind` that would be freed if `Out` and `_` were emptied.

    This is the garbage collector's method: an object whose references all come from the history,
    or from containers that are held only by it, has no other holder. A reference that is not
    counted here makes its target look held, which is the safe mistake.
    """
    nodes, inner, children = _walk(shell, kind)
    nodes[0] = object()  # shows how many references the counting itself adds
    extra = {key: sys.getrefcount(nodes[key]) - inner[key] for key in nodes}
    pending = [key for key in nodes if extra[key] > extra[0]]
    held = set(pending)
    while pending:
        reached = children.get(pending.pop(), set()) - held
        held |= reached
        pending += reached
    return {key for key in nodes if key not in held and issubclass(type(nodes[key]), kind)}


def _walk(
    shell: "InteractiveShell", kind: type
) -> tuple[dict[int, object], collections.Counter[int], dict[int, set[int]]]:
    nodes: dict[int, object] = {}
    inner: collections.Counter[int] = collections.Counter()
    children: dict[int, set[int]] = collections.defaultdict(set)
    queue = collections.deque((0, result) for result in _results(shell))
    budget = _LOOKED_AT_MOST
    while queue:
        parent, found = queue.popleft()
        if type(found) in _CONTAINERS or issubclass(type(found), kind):
            inner[id(found)] += 1
            children[parent].add(id(found))
            if id(found) not in nodes:
                nodes[id(found)] = found
                if isinstance(found, _CONTAINERS) and len(found) <= budget:
                    budget -= len(found)
                    queue.extend((id(found), child) for child in gc.get_referents(found))
    children.pop(0, None)
    return nodes, inner, children


def _results(shell: "InteractiveShell") -> Iterator[object]:
    """Each past result, once for each place in which IPython keeps it; the newest first."""
    hook, last = shell.displayhook, shell.last_execution_result
    yield from (last.result if last else None, hook._, hook.__, hook.___)
    yield from reversed(list(shell.user_ns.get("_oh", {}).values()))
    for namespace in (shell.user_ns, shell.user_ns_hidden):
        yield from [value for name, value in namespace.items() if HISTORY_NAME.fullmatch(name)]
