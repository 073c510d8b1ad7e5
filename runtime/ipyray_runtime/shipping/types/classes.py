"""Classes that cannot be imported: they travel by value, under a token that is their identity."""

import abc
import contextlib
import os
import threading
import types
import weakref
from collections.abc import Iterator
from typing import Any

import cachetools

from ipyray_runtime.shipping.context import READER, Namespace, Receiver, Reduction, Sender
from ipyray_runtime.shipping.lookup import travels_by_value
from ipyray_runtime.shipping.payload import digest_of
from ipyray_runtime.shipping.types.functions import code_signature

_MAX_NAMESPACES = 64
# Python makes these for each class by itself.
_AUTOMATIC = {"__dict__", "__weakref__", "_abc_impl", "__slotnames__"}
_SKELETON = ("__module__", "__qualname__", "__slots__", "__orig_bases__")
# Modules whose metaclasses leave all that they do in the class's attributes.
_TRANSPARENT_METACLASSES = ("builtins", "abc", "enum", "typing", "typing_extensions")
_MEMBER_TYPES = (int, float, str, bytes, tuple)


class Registry:
    """The tokens of the classes that one namespace has sent or received."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace  # so that no other takes its id, by which this is found
        self.classes: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()
        self._tokens: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
        # Classes that have no body yet. An interrupted load leaves that to the next one.
        self.empty: weakref.WeakSet[type] = weakref.WeakSet()
        # On a worker: each class's attributes as they last arrived, with copies of containers.
        self.received: weakref.WeakKeyDictionary[type, Namespace] = weakref.WeakKeyDictionary()

    def token(self, cls: type) -> str:
        return self._tokens.get(cls) or self.add(cls, os.urandom(16).hex())

    def add(self, cls: type, token: str) -> str:
        self.classes[token] = cls
        return self._tokens.setdefault(cls, token)


_registries = cachetools.LRUCache[int, Registry](_MAX_NAMESPACES)
_lock = threading.RLock()


@cachetools.cached(_registries, key=id, lock=_lock)
def registry(namespace: Namespace) -> Registry:
    return Registry(namespace)


def forget_classes(namespace: Namespace) -> None:
    with _lock:
        _registries.pop(id(namespace), None)


def body_of(cls: type) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(cls).items()
        if name not in _AUTOMATIC
        and not (isinstance(value, types.MemberDescriptorType) and value.__objclass__ is cls)
    }


def virtual_subclasses(cls: type) -> list[type]:
    if not isinstance(cls, abc.ABCMeta):
        return []
    references = abc._get_dump(cls)[0]  # type: ignore[attr-defined]
    return sorted(filter(None, (reference() for reference in references)), key=repr)


def register_subclasses(cls: Any, subclasses: list[type]) -> None:
    for subclass in subclasses:
        cls.register(subclass)


def _code_digest(cls: type) -> bytes:
    """Tells whether a class was defined again with the same methods."""
    parts: list[Any] = [[base.__qualname__ for base in cls.__mro__]]
    for name, value in sorted(body_of(cls).items()):
        function = getattr(value, "__func__", value) if type(value) is not property else value.fget
        if isinstance(function, types.FunctionType):
            parts.append((name, code_signature(function.__code__)))
    parts += [getattr(cls, name, None) for name in ("_member_names_", "_fields", "__slots__")]
    return digest_of(repr(parts).encode())


_digest_as_sent = cachetools.cached(weakref.WeakKeyDictionary(), key=lambda cls: cls)(_code_digest)


def reduce_class(cls: type, sender: Sender) -> Reduction:
    identity = (registry(sender.namespace).token(cls), _digest_as_sent(cls))
    skeleton = {name: vars(cls)[name] for name in _SKELETON if name in vars(cls)}
    skeleton["__qualname__"] = cls.__qualname__
    arguments = (READER, identity, type(cls), cls.__name__, cls.__bases__, skeleton)
    state = (READER, body_of(cls), virtual_subclasses(cls))
    return _make_class, arguments, state, None, None, _fill_class


def _make_class(
    receiver: Receiver,
    identity: tuple[str, bytes],
    meta: Any,
    name: str,
    bases: tuple[type, ...],
    skeleton: dict[str, Any],
) -> type:
    token, code_digest = identity
    known = registry(receiver.namespace)
    cls = known.classes.get(token)
    if cls is None and receiver.match_classes:
        cls = notebook_class(receiver.namespace, skeleton["__qualname__"])
        if cls is not None and _code_digest(cls) != code_digest:
            cls = None
    if cls is None:
        cls = _empty_class(meta, name, bases, skeleton)
        known.empty.add(cls)
    known.add(cls, token)
    return cls


def notebook_class(namespace: Namespace, qualname: str) -> type | None:
    first, *rest = qualname.split(".")
    found = namespace.get(first)
    for part in rest:
        found = getattr(found, part, None)
    return found if isinstance(found, type) and travels_by_value(found) else None


def _empty_class(meta: Any, name: str, bases: tuple[type, ...], skeleton: dict[str, Any]) -> Any:
    # The notebook's own metaclasses and __init_subclass__ hooks have already had their effect.
    library = next(base for base in meta.__mro__ if not travels_by_value(base))
    with _without_subclass_hooks(bases):
        if library.__module__ in _TRANSPARENT_METACLASSES:
            maker = abc.ABCMeta if issubclass(library, abc.ABCMeta) else type
            return maker.__new__(meta, name, bases, dict(skeleton))
        body = library.__prepare__(name, bases)
        body.update(skeleton)
        cls = library.__new__(meta, name, bases, body)
        library.__init__(cls, name, bases, body)
        return cls


@contextlib.contextmanager
def _without_subclass_hooks(bases: tuple[type, ...]) -> Iterator[None]:
    hooks = {
        ancestor: vars(ancestor)["__init_subclass__"]
        for base in bases
        for ancestor in base.__mro__
        if "__init_subclass__" in vars(ancestor) and travels_by_value(ancestor)
    }
    try:
        for ancestor in hooks:
            type.__delattr__(ancestor, "__init_subclass__")
        yield
    finally:
        for ancestor, hook in hooks.items():
            type.__setattr__(ancestor, "__init_subclass__", hook)


def _fill_class(cls: Any, state: tuple[Receiver, dict[str, Any], list[type]]) -> None:
    receiver, body, virtual = state
    known = registry(receiver.namespace)
    if cls not in known.empty and not receiver.refresh_classes:
        return
    if receiver.refresh_classes:
        body = _refresh(cls, body, known.received.setdefault(cls, {}))
    for name, value in body.items():
        type.__setattr__(cls, name, value)
    register_subclasses(cls, virtual)
    known.empty.discard(cls)


def is_as_received(cls: type, namespace: Namespace) -> bool:
    """Whether a class on a worker has just the attributes that last arrived."""
    received, body = registry(namespace).received.get(cls, {}), body_of(cls)
    return body.keys() == received.keys() and not any(
        _was_changed(body[name], *entry) for name, entry in received.items()
    )


def _refresh(cls: type, body: Namespace, received: dict[str, tuple[Any, Any]]) -> Namespace:
    """The attributes to set: all but those that an actor has changed since they last arrived."""
    own = {name for name, entry in received.items() if _was_changed(vars(cls).get(name), *entry)}
    for name in received.keys() - body.keys() - own:
        del received[name]
        if name in vars(cls):
            type.__delattr__(cls, name)
    fresh = {name: value for name, value in body.items() if name not in own}
    received.update((name, (value, _contents(value))) for name, value in fresh.items())
    return fresh


def _contents(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [*value, *value.values()]
    return list(value) if isinstance(value, list | set) else []


def _was_changed(value: Any, received: Any, contents: list[Any]) -> bool:
    return value is not received or list(map(id, _contents(value))) != list(map(id, contents))


def reduce_member(member: Any, sender: Sender) -> Reduction | None:
    """A member of an enumeration that travels by value, whose class may still be empty."""
    if not travels_by_value(type(member)):
        return None
    base: Any = next((base for base in _MEMBER_TYPES if isinstance(member, base)), object)
    content = () if base is object else base.__getnewargs__(member)
    arguments = (type(member), member._name_, member._value_, base, content)
    return _make_member, arguments, dict(vars(member)), None, None, _fill_member


def _make_member(cls: Any, name: str, value: Any, base: Any, content: tuple[Any, ...]) -> Any:
    members = vars(cls).get("_member_map_")
    if members:
        return members[name] if name in members else cls(value)
    member = base.__new__(cls, *content)
    vars(member).update(_name_=name, _value_=value)
    return member


def _fill_member(member: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        vars(member).setdefault(name, value)
