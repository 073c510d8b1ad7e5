"""Adds to what Ray sends for plain functions and actors: their exported bytes, and each call."""

import functools
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from ipyray_runtime import references

_NAME = "__ipyray_origin"
_sending: ContextVar[object] = ContextVar("ipyray_origin", default=None)
# Each has imported `pickle_dumps` by name.
MODULES = ("ray.remote_function", "ray._private.function_manager")


def wrap_exports(wrap: Callable[[bytes], bytes]) -> None:
    """From now on export `wrap(pickled)`, which must unpickle to the same function or class."""
    for name in MODULES:
        module: Any = sys.modules[name]

        def pickle_dumps(value: object, message: str, original: Any = module.pickle_dumps) -> bytes:
            return wrap(original(value, message))

        module.pickle_dumps = pickle_dumps


def _signature() -> Any:
    return sys.modules["ray._common.signature"]


@functools.cache
def send_origins(origin: Callable[[], object]) -> None:
    """Add what `origin` gives, unless None, to each call, as a last pair of its flat arguments.

    Unpickling that must call `receive_origins`, which makes the receiver take the pair off.
    """
    ray = sys.modules["ray"]
    flatten = _signature().flatten_args

    def flatten_args(*args: Any, **kwargs: Any) -> Any:
        flat, sending = flatten(*args, **kwargs), _sending.get()
        return flat if sending is None else [*flat, _NAME, sending]

    def wrap(cls: type, name: str, wanted: Callable[[Any], bool]) -> None:
        submit = getattr(cls, name)

        @functools.wraps(submit)
        def submit_with_origin(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            with references.meanwhile(_sending, origin() if wanted(self) else None):
                return submit(self, *args, **kwargs)

        setattr(cls, name, submit_with_origin)

    def is_users_actor(handle: Any) -> bool:
        """Another job's actor may be unable to import ipyray."""
        module = getattr(handle._ray_actor_creation_function_descriptor, "module_name", "")
        same_job = handle._actor_id.job_id.hex() == ray.get_runtime_context().get_job_id()
        return same_job and not module.startswith("ipyray")

    _signature().flatten_args = flatten_args
    wrap(ray.remote_function.RemoteFunction, "_remote", lambda _: True)
    wrap(ray.actor.ActorClass, "_remote", lambda _: True)
    wrap(ray.actor.ActorHandle, "_actor_method_call", is_users_actor)


@functools.cache
def receive_origins(begin: Callable[[Any], None]) -> None:
    """Call `begin` with each call's origin, just before the call runs."""
    recover = _signature().recover_args

    def recover_args(flat: list[Any]) -> Any:
        if len(flat) >= 2 and type(flat[-2]) is str and flat[-2] == _NAME:
            begin(flat[-1])
            flat = flat[:-2]
        return recover(flat)

    _signature().recover_args = recover_args
