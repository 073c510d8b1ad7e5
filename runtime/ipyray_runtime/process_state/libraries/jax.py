"""JAX's configuration, its arrays of 64-bit items, and the notebook's classes among its pytrees."""

import warnings
from typing import Any

import jax
import numpy
from jax._src import tree_util
from jax._src.array import ArrayImpl

from ipyray_runtime.process_state.library import Library, LibrarySetting

_WIDE = ("float64", "int64", "uint64", "complex128")
_OF_MACHINE = ("visible_devices", "default_device")
_calls: dict[type, tuple[str, tuple[Any, ...]]] = {}


def _read() -> dict[str, Any]:
    return {key: it for key, it in jax.config.values.items() if not key.endswith(_OF_MACHINE)}


def _write(key: str, value: Any) -> None:
    try:
        if key in jax.config.meta:
            jax.config.update(key, value)
    except RuntimeError as error:  # some can be set only before the first computation
        warnings.warn(f"{key} cannot be set in this process. Use --isolate: {error}", stacklevel=1)


def _reduce_array(array: Any) -> tuple[Any, ...] | None:
    """JAX's own pickle narrows the items wherever `jax_enable_x64` is off, if only for now."""
    if array.dtype.name not in _WIDE:
        return None
    return _wide_array, (numpy.asarray(array), array.weak_type)


def _wide_array(items: Any, weak_type: bool) -> Any:
    with jax.enable_x64(True):
        array = jax.device_put(items)
    array.aval = array.aval.update(weak_type=weak_type)
    return array


class _Recorder:
    """One more of the registries that JAX tells of each class. The others cannot be read."""

    def register_node(self, cls: type, *arguments: Any) -> None:
        _calls[cls] = "register_node", arguments

    def register_dataclass_node(self, cls: type, *arguments: Any) -> None:
        _calls[cls] = "register_dataclass_node", arguments


def _reduce_entry(entry: Any) -> tuple[Any, ...] | None:
    """An entry of `_registry` travels as any registration does, and takes the others along."""
    for cls, known in list(tree_util._registry.items()):
        if known is entry:
            return _register, (cls, *_calls.get(cls, ("register_node", (*entry, None))), *entry)
    return None


def _register(cls: type, method: str, arguments: tuple[Any, ...], *entry: Any) -> Any:
    if not tree_util.default_registry.is_node(cls):
        for registry in tree_util._all_registries:
            getattr(registry, method)(cls, *arguments)
    return tree_util._RegistryEntry(*entry)


tree_util._all_registries += (_Recorder(),)

LIBRARY = Library(
    [LibrarySetting("jax", _read, _write)],
    reducers={ArrayImpl: _reduce_array, tree_util._RegistryEntry: _reduce_entry},
    covers=[jax.config],
)
