"""What `ray.tune.register_env` has recorded. It never imports Ray, so the kernel can call it."""

import sys

MODULE = "ray.tune.registry"


def unsent() -> dict[tuple[str, str], bytes]:
    """Pickled values by category and name. A process with no cluster keeps them all here."""
    return dict(sys.modules[MODULE]._global_registry._to_flush)


def register(key: tuple[str, str], pickled: bytes) -> None:
    module = sys.modules[MODULE]
    module._global_registry._to_flush[key] = pickled
    if module._internal_kv_initialized():
        module._global_registry.flush_values()
