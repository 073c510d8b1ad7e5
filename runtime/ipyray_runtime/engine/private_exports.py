"""Adds to what Ray sends for plain functions and actors: their exported bytes, and each call."""

import functools
import sys
from collections.abc import Callable
from typing import Any

_NAME = "__ipyray_origin"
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

    def flatten_args(parameters: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if _NAME not in kwargs:
            return flatten(parameters, args, kwargs)
        others = {name: it for name, it in kwargs.items() if name != _NAME}
        return [*flatten(parameters, args, others), _NAME, kwargs[_NAME]]

    def wrap(cls: type, name: str, wanted: Callable[[Any], bool]) -> None:
        submit = getattr(cls, name)

        @functools.wraps(submit)
        def submit_with_origin(self: Any, /, *args: Any, **options: Any) -> Any:
            # As a keyword, since Ray flattens nothing for a call with no arguments.
            if "kwargs" in options and (sending := origin()) is not None and wanted(self):
                options["kwargs"] = {**(options["kwargs"] or {}), _NAME: sending}
            return submit(self, *args, **options)

        setattr(cls, name, submit_with_origin)

    def is_users_actor(handle: Any) -> bool:
        """Another job's actor may be unable to import ipyray."""
        module = getattr(handle._ray_actor_creation_function_descriptor, "module_name", "")
        same_job = handle._actor_id.job_id.hex() == ray.get_runtime_context().get_job_id()
        return same_job and not handle._ray_is_cross_language and not module.startswith("ipyray")

    _signature().flatten_args = flatten_args
    wrap(ray.remote_function.RemoteFunction, "_remote", lambda it: not it._is_cross_language)
    wrap(ray.actor.ActorClass, "_remote", lambda it: not it.__ray_metadata__.is_cross_language)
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
