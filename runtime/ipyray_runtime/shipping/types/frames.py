"""pandas objects, which travel sealed.

pandas lets frames share arrays, and copies one just before it writes. Its pickle drops that
bookkeeping, so arrays that stayed shared, or were patched in place, would leak a change into
other frames. A sealed object has arrays of its own, and a change replaces its whole state.
"""

from typing import Any

from ipyray_runtime.shipping.context import Reduction, Sender, sealed
from ipyray_runtime.shipping.lookup import loaded_type


def is_sealed(cls: type) -> bool:
    return issubclass(
        cls,
        (
            loaded_type("pandas.core.generic", "NDFrame"),
            loaded_type("pandas", "Index"),
            loaded_type("pandas.api.extensions", "ExtensionArray"),
        ),
    )


def is_internal(cls: type) -> bool:
    """Whether instances, when met inside a sealed object, are part of it."""
    if issubclass(cls, loaded_type("pandas.core.generic", "NDFrame")):
        return False
    return str(cls.__module__).startswith(("pandas.", "pyarrow.")) or is_sealed(cls)


def reduce_sealed(obj: Any, sender: Sender) -> Reduction:
    make, arguments, state = (*obj.__reduce_ex__(5), None)[:3]
    if isinstance(obj, loaded_type("pandas.core.generic", "NDFrame")) and type(state) is dict:
        # Such as `df.name = "sales"`, which pandas' own pickle drops.
        added = (name for name in vars(obj) if name[0] != "_" and not hasattr(type(obj), name))
        state = state | {name: vars(obj)[name] for name in added}
    return _make, (sealed((make, arguments)),), None if state is None else sealed(state)


def _make(recipe: tuple[Any, tuple[Any, ...]]) -> Any:
    make, arguments = recipe
    return make(*arguments)


def reduce_block(block: Any, sender: Sender) -> Reduction:
    # Two frames can hold the very same array object, which the pickle's memo would keep as one.
    make, (values, *rest) = block.__reduce__()
    return make, (values[:], *rest)
