"""Moves a cell's values between kernel and worker, so that a remote cell acts like a local one.

The kernel calls `analyse` and `pack`; the worker calls `unpack`, runs the cell and calls
`LoadedInputs.collect`; the kernel then calls `SentInputs.apply`. docs/values.md says what travels.
"""

from ipyray_runtime.shipping.analysis.names import CellNames, analyse
from ipyray_runtime.shipping.changes.rebinding import rebind_instances
from ipyray_runtime.shipping.context import KeptHandle
from ipyray_runtime.shipping.loaded_inputs import LoadedInputs, begin_run, unpack
from ipyray_runtime.shipping.payload import Payload, Piece
from ipyray_runtime.shipping.replies import Detached, Reply
from ipyray_runtime.shipping.sent_inputs import SentInputs, pack
from ipyray_runtime.shipping.stable import stable_digests
from ipyray_runtime.shipping.values import dumps, kept_keys, loads

__all__ = [
    "CellNames",
    "Detached",
    "KeptHandle",
    "LoadedInputs",
    "Payload",
    "Piece",
    "Reply",
    "SentInputs",
    "analyse",
    "begin_run",
    "dumps",
    "kept_keys",
    "loads",
    "pack",
    "rebind_instances",
    "stable_digests",
    "unpack",
]
