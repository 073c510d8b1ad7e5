"""Decides which of the notebook's variables a cell can reach."""

import io
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ipyray_runtime.errors import NotSerializable
from ipyray_runtime.shipping.context import Namespace, Sender
from ipyray_runtime.shipping.paths import Untransportable

HIDDEN_PREFIX = "__ipyray"

_SHELL_NAMES = frozenset({"get_ipython", "exit", "quit"})
_MODULE_NAMES = frozenset(
    {*vars(types.ModuleType("")), "__builtin__", "__builtins__", "__annotations__"}
    | {"__warningregistry__"}
)


def belongs_to_process(name: str, value: Any) -> bool:
    """Whether Python or IPython put this name into the namespace, and does so on both sides."""
    if name == "open":
        return type(value) is types.FunctionType and vars(value).get("__wrapped__") is io.open
    return name in _SHELL_NAMES or name in _MODULE_NAMES


def is_output(name: Any, value: Any) -> bool:
    if not isinstance(name, str) or name.startswith(HIDDEN_PREFIX):
        return False
    return not belongs_to_process(name, value)


def visit_inputs(
    values: Mapping[str, Any],
    namespace: Namespace,
    visit: Callable[[str, Any], Iterable[str]],
    is_optional: Callable[[str], bool],
) -> None:
    """Visit each value, and then the globals that `visit` says it uses.

    An optional one that cannot travel is skipped. Any other raises NotSerializable.
    """
    pending = deque((name, value, "") for name, value in values.items())
    seen = set(values)
    while pending:
        name, value, way = pending.popleft()
        shown = name
        if name.startswith(HIDDEN_PREFIX):
            shown = value.__name__ if isinstance(value, types.FunctionType) else "arguments"
        try:
            used = visit(name, value)
        except Untransportable as error:
            if is_optional(name):
                continue
            raise refusal(way + shown, error) from None
        for found in used:
            if found in namespace and found not in seen:
                seen.add(found)
                if not belongs_to_process(found, namespace[found]):
                    pending.append((found, namespace[found], f"{way}{shown} -> "))


def refusal(way: str, error: Untransportable) -> NotSerializable:
    fix = (
        " Create it inside the remote cell or a `%%remote --setup` cell, or keep it in an %%actor."
    )
    return NotSerializable(
        f"`{way}{error.path}` cannot travel: {error.reason}{'' if error.has_fix else fix}"
    )


def named_values(names: Iterable[str], namespace: Namespace) -> dict[str, Any]:
    return {
        name: namespace[name]
        for name in sorted(names)
        if name in namespace and not belongs_to_process(name, namespace[name])
    }


def used_submodules(senders: Iterable[Sender], attributes: Iterable[str]) -> list[str]:
    """The imported submodules that code may reach as attributes, as after `import xml.dom`."""
    senders = list(senders)
    mentioned = set(attributes).union(*(sender.attributes for sender in senders))
    pending = [module for sender in senders for module in sender.packages]
    found: dict[str, None] = {}
    while pending:
        package = pending.pop()
        for attribute in mentioned:
            name = f"{package}.{attribute}"
            if name in sys.modules and name not in found:
                found[name] = None
                pending.append(name)
    return sorted(found)
