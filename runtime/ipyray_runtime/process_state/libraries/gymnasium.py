"""The environments that are registered with gymnasium."""

from typing import Any

from gymnasium.envs.registration import EnvSpec, registry

from ipyray_runtime.process_state import registrations
from ipyray_runtime.process_state.library import Library, LibrarySetting
from ipyray_runtime.process_state.setting import Values, same

_last: tuple[list[Values], Values] = ([], {})


def _read() -> Values:
    global _last
    if not same(_last[0], [*map(vars, registry.values())]):
        copy = {name: vars(spec).copy() for name, spec in registry.items()}
        # gymnasium's retired ids are functions that raise, and the same everywhere.
        live = {
            name: fields
            for name, fields in copy.items()
            if not getattr(fields["entry_point"], "__name__", "").startswith("_raise_")
        }
        _last = [*copy.values()], live
    return _last[1]


def _write(name: str, fields: dict[str, Any]) -> None:
    spec = EnvSpec(name)
    vars(spec).update(fields)
    registry[name] = spec


LIBRARY = Library(
    [LibrarySetting(registrations.GYMNASIUM, _read, _write, registry.pop)], covers=[registry]
)
