"""Every setting that travels, in the order in which a worker applies them, and their bytes."""

import pickle
from typing import Any

from ipyray_runtime.process_state import logs, options, process, registrations
from ipyray_runtime.process_state.generators import GENERATORS
from ipyray_runtime.process_state.setting import Setting, encode

# Libraries change these when they are imported.
SET_BY_IMPORTS: tuple[Setting, ...] = (
    process.ENVIRONMENT,
    process.PATH,
    logs.LOGGING,
    logs.WARNINGS,
)
SETTINGS: tuple[Setting, ...] = (
    *SET_BY_IMPORTS,
    process.RECURSION,
    process.FUTURE,
    *options.OPTIONS,
    registrations.GYMNASIUM,
    registrations.TUNE,
    *GENERATORS,
)
BY_NAME = {setting.name: setting for setting in SETTINGS}


def pack(setting: Setting, value: object, namespace: dict[str, Any]) -> bytes:
    """The bytes of a snapshot or of a change."""
    if setting is registrations.GYMNASIUM:
        return registrations.pack(value, namespace)
    return encode(value)


def unpack(setting: Setting, data: bytes, namespace: dict[str, Any]) -> Any:
    if setting is registrations.GYMNASIUM:
        return registrations.unpack(data, namespace)
    return pickle.loads(data)
