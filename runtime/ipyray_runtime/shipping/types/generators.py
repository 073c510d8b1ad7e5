"""Python's generators. One that has not begun is a call yet to be made, so it can travel."""

import gc
import inspect
import types
import weakref
from collections.abc import Iterator
from typing import Any

from ipyray_runtime.shipping.context import Reduction, Refusal, Sender

# The notebook's own generators, whose copies a remote cell left part of the way through.
_overtaken: "weakref.WeakSet[Any]" = weakref.WeakSet()


def reduce_generator(generator: Any, sender: Sender) -> Reduction:
    state = inspect.getgeneratorstate(generator)
    if state == inspect.GEN_CLOSED:
        return _ended, (generator.__name__, generator.__qualname__)
    if state != inspect.GEN_CREATED or generator in _overtaken:
        raise Refusal(
            "it is a generator that has begun. Use list(), or make it inside the remote cell."
        )
    code = generator.gi_code
    functions = (one for one in gc.get_referents(generator) if type(one) is types.FunctionType)
    function = next(one for one in functions if one.__code__ is code)
    names, values = inspect.getargs(code), inspect.getgeneratorlocals(generator)
    positional = [values[name] for name in names.args[: code.co_argcount]]
    keywords = {name: values[name] for name in names.args[code.co_argcount :]}
    positional += values[names.varargs] if names.varargs else ()
    keywords |= values[names.varkw] if names.varkw else {}
    return _called, (function, tuple(positional), tuple(keywords.items()))


def _called(function: Any, positional: tuple[Any, ...], keywords: Any) -> Any:
    return function(*positional, **dict(keywords))


def _ended(name: str, qualified_name: str) -> Iterator[None]:
    generator: Any = (None for _ in ())
    generator.close()
    generator.__name__, generator.__qualname__ = name, qualified_name
    return generator  # type: ignore[no-any-return]


def mark_overtaken(generator: Any) -> None:
    """Sending it again would repeat its first items. The error becomes the user's note."""
    _overtaken.add(generator)
    raise ValueError("a generator cannot come back part of the way through")
