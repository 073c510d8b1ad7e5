"""Functions that cannot be imported: their code travels, and their globals do not."""

import builtins
import dis
import functools
import importlib.util
import linecache
import marshal
import sys
import types
from collections.abc import Iterator
from typing import Any

from ipyray_runtime.shipping.analysis.embedded import SQL_RUNNERS, names_in_strings
from ipyray_runtime.shipping.context import READER, Call, Namespace, Receiver, Reduction, Sender
from ipyray_runtime.shipping.lookup import is_importable

_ATTRIBUTES = (
    "__name__",
    "__qualname__",
    "__module__",
    "__doc__",
    "__defaults__",
    "__kwdefaults__",
    "__annotations__",
    *(("__type_params__",) if sys.version_info >= (3, 12) else ()),
)
_READS = {"LOAD_GLOBAL", "LOAD_NAME", "DELETE_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS"}


class Scope(dict[str, Any]):
    """Globals for stored functions: the notebook's where it has them, else those that travelled."""

    def __init__(self, namespace: Namespace) -> None:
        super().__init__(__builtins__=builtins, __name__="__main__")
        self.namespace = namespace
        self.travelled: Namespace = {}

    def __missing__(self, name: str) -> Any:
        return self.namespace[name] if name in self.namespace else self.travelled[name]

    def __contains__(self, name: object) -> bool:
        """Ray's pickler asks this, to know which globals to take along with a function."""
        return super().__contains__(name) or name in self.namespace or name in self.travelled


def nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested_code(constant)


@functools.lru_cache(maxsize=4096)
def names_in(code: types.CodeType) -> tuple[tuple[str, ...], frozenset[str]]:
    """The globals that code may read, and every name that it mentions."""
    reads: dict[str, None] = {}
    mentioned: set[str] = set()
    for part in nested_code(code):
        mentioned.update(part.co_names)
        reads.update((op.argval, None) for op in dis.get_instructions(part) if op.opname in _READS)
        if {"eval", "exec", "globals", *SQL_RUNNERS}.intersection(part.co_names):
            strings = [text for text in part.co_consts if isinstance(text, str)]
            reads.update(dict.fromkeys(sorted(names_in_strings(strings, part.co_names))))
    return tuple(reads), frozenset(mentioned)


def state_of(function: Any) -> dict[str, Any]:
    return {name: getattr(function, name) for name in _ATTRIBUTES}


def reduce_function(function: Any, sender: Sender) -> Reduction | None:
    if function.__globals__ is not sender.namespace and is_importable(function):
        sender.modules.add(function.__module__)
        return None
    code = function.__code__
    entry = linecache.cache.get(code.co_filename, ())
    if len(entry) == 4 and entry[1] is None:  # a cell, and not a file
        sender.sources[code.co_filename] = entry[2]
    scope, private = _globals(function, sender)
    state = (state_of(function), dict(vars(function)), private)
    return _make_function, (code, scope, function.__closure__), state, None, None, _set_state


def _globals(function: Any, sender: Sender) -> tuple[Any, Namespace]:
    """What loads as the function's globals, and the entries that must be put there."""
    scope = function.__globals__
    name = scope.get("__name__")
    module = sys.modules.get(name) if isinstance(name, str) else None
    in_module = module is not None and vars(module) is scope
    reads, mentioned = names_in(function.__code__)
    if scope is sender.namespace or (in_module and name == "__main__"):
        sender.globals.update(dict.fromkeys(reads))
        sender.attributes |= mentioned
        return Call(_notebook_globals, (READER,)), {}
    if in_module and getattr(module, "__spec__", None) is not None:
        sender.modules.add(name)
        return Call(_module_globals, (name,)), {}
    if isinstance(scope, Scope):
        scope = {**scope.travelled, **scope.namespace, **scope}
    return Call(dict, ((("__name__", name),),)), {key: scope[key] for key in reads if key in scope}


def _notebook_globals(receiver: Receiver) -> Namespace:
    return receiver.scope


def _module_globals(name: str) -> Namespace:
    return vars(importlib.import_module(name))


def _make_function(code: types.CodeType, scope: Namespace, closure: Any) -> Any:
    return types.FunctionType(code, scope, None, None, closure)


def _set_state(function: Any, state: tuple[Namespace, Namespace, Namespace]) -> None:
    special, attributes, private = state
    for name, value in special.items():
        setattr(function, name, value)
    vars(function).update(attributes)
    function.__globals__.update(private)


def reduce_code(code: types.CodeType, sender: Sender) -> Reduction:
    # Later versions of marshal write different bytes as reference counts change.
    return _make_code, (importlib.util.MAGIC_NUMBER, marshal.dumps(code, 2))


def _make_code(magic: bytes, data: bytes) -> Any:
    if magic != importlib.util.MAGIC_NUMBER:  # running it could crash the interpreter
        raise ValueError("it holds code that another version of Python compiled")
    return marshal.loads(data)


def cell_contents(cell: Any) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


def reduce_cell(cell: Any, sender: Sender) -> Reduction:
    return _make_cell, (), tuple(cell_contents(cell)), None, None, fill_cell


def _make_cell() -> Any:
    return types.CellType()


def fill_cell(cell: Any, contents: Any) -> None:
    if contents:
        cell.cell_contents = contents[0]
    elif cell_contents(cell):
        del cell.cell_contents


def reduce_cached(wrapper: Any, sender: Sender) -> Reduction | None:
    """A function under `functools.lru_cache`, which arrives with an empty cache."""
    if is_importable(wrapper):
        return None
    state = {
        key: value
        for key, value in vars(wrapper).items()
        if key != "cache_parameters" and type(value) is not CountedClear
    }
    return _make_cached, (wrapper.__wrapped__, wrapper.cache_parameters()), state


class CountedClear:
    """Stands for a cached function's `cache_clear` on a worker. `last` is new after each call."""

    def __init__(self, wrapper: Any) -> None:
        self.last: object = None
        self._wrapper = wrapper

    def __call__(self) -> None:
        self.last = object()
        type(self._wrapper).cache_clear(self._wrapper)

    def __reduce__(self) -> Reduction:
        return getattr, (self._wrapper, "cache_clear")


def _make_cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def register_sources(sources: dict[str, list[str]]) -> None:
    """Let tracebacks and `inspect` show the lines of functions that arrived."""
    for filename, lines in sources.items():
        linecache.cache[filename] = (sum(map(len, lines)), None, lines, filename)


def code_signature(code: types.CodeType) -> tuple[Any, ...]:
    """What code does, without its file, its lines or the order in which its sets were built."""
    constants = [_constant_signature(constant) for constant in code.co_consts]
    return (
        code.co_name,
        code.co_code,
        code.co_exceptiontable,
        (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
        code.co_flags & 0x2FF,
        (code.co_names, code.co_varnames, code.co_freevars),
        constants,
    )


def _constant_signature(constant: Any) -> Any:
    if isinstance(constant, types.CodeType):
        return code_signature(constant)
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else repr(constant)
