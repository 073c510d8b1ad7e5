"""Kept values, and the plain Ray references that runs have left."""

from collections import deque
from dataclasses import dataclass
from weakref import WeakValueDictionary

from ipyray_runtime.engine.interface import Stored
from ipyray_runtime.errors import ErrorCode, ObjectLost
from ipyray_runtime.gateway.blobs import Blob
from ipyray_runtime.gateway.kernels import Kernels
from ipyray_runtime.protocol import gateway_pb2 as pb


@dataclass(eq=False)
class Reference:
    """An ObjectRef or ActorHandle, inside a stored object that keeps its target alive."""

    key: str
    description: str
    stored: Stored
    worker: str
    kernel: str  # the one that may have a stand-in for it


@dataclass(eq=False)
class Value:
    """A kept value, with all that it keeps in the object store."""

    kept: pb.KeptValue
    origin: pb.Origin
    blobs: list[Blob]
    references: list[Reference]
    node: str
    kernel: str  # the one whose variable holds it
    lost: bool = False  # with its node; it stays known, so that its use can be explained


class Values:
    def __init__(self, kernels: Kernels) -> None:
        self._kernels = kernels
        self.by_key: dict[str, Value] = {}
        self._references: WeakValueDictionary[str, Reference] = WeakValueDictionary()
        self._held_by_kernels: dict[str, Reference] = {}
        self._gone: deque[str] = deque(maxlen=10_000)  # kernels
        kernels.on_gone.append(self._forget_kernel)

    def keep(self, value: Value) -> None:
        if earlier := self.by_key.pop(value.kept.key, None):
            value.kept.name, value.origin = earlier.kept.name, earlier.origin
        for other in self.of_notebook(value.origin.notebook):
            # With its kernel gone and its name taken, nothing could reach it again.
            # The items of one map share a name, and an origin.
            replaced = other.kept.name == value.kept.name and other.origin != value.origin
            if replaced and other.kernel not in self._kernels.by_id:
                self.release(other.kept.key)
        self.by_key[value.kept.key] = value

    def add_references(self, references: list[Reference]) -> None:
        for reference in references:
            self._references[reference.key] = reference
            # A kernel that has gone would never release it.
            if reference.kernel in self._kernels.by_id or reference.kernel not in self._gone:
                self._held_by_kernels[reference.key] = reference

    def references_of(self, worker: str) -> list[Reference]:
        return [held for held in self._references.values() if held.worker == worker]

    def of_notebook(self, notebook: str) -> list[Value]:
        return [value for value in self.by_key.values() if value.origin.notebook == notebook]

    def inputs(self, work: pb.Work) -> tuple[list[Value], list[Reference]]:
        values, references = [], []
        for key in work.kept_inputs:
            if value := self.by_key.get(key):
                values.append(value)
                references += value.references
            elif reference := self._references.get(key):
                references.append(reference)
            else:
                raise ObjectLost(key)._with_code(ErrorCode.INPUT_GONE)
        return values, references

    def release(self, key: str) -> None:
        self.by_key.pop(key, None)
        self._held_by_kernels.pop(key, None)

    def _forget_kernel(self, kernel: str) -> None:
        self._gone.append(kernel)
        held = self._held_by_kernels
        self._held_by_kernels = {key: ref for key, ref in held.items() if ref.kernel != kernel}
