"""SymPy expressions. Their own pickle builds them again, which evaluates and so changes them."""

from typing import Any

from ipyray_runtime.shipping.context import Reduction, Sender
from ipyray_runtime.shipping.lookup import loaded_type
from ipyray_runtime.shipping.types import instances


def reduce_expression(expression: Any, sender: Sender) -> Reduction | None:
    cls: Any = type(expression)
    layout = instances.layout_of(cls)
    unique = isinstance(cls, loaded_type("sympy.core.singleton", "Singleton"))
    if layout is None or layout.base is not object or unique or expression.is_Atom:
        return None
    attributes = instances.attributes_of(expression, layout)
    # Both are caches, and a hash holds only in its own process.
    attributes["_mhash"] = None
    attributes.pop("_assumptions", None)
    return _make_expression, (cls, attributes)


def _make_expression(cls: Any, attributes: dict[str, Any]) -> Any:
    expression = object.__new__(cls)
    instances.set_attributes(expression, {"_assumptions": cls.default_assumptions, **attributes})
    return expression
