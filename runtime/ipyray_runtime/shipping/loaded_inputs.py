"""The worker's side of a cell: loads its inputs, and collects what it left."""

import gc
import importlib
import types
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import CALL_ARGUMENTS, CALL_FUNCTION
from ipyray_runtime.shipping import extras
from ipyray_runtime.shipping.analysis import inputs, subclasses
from ipyray_runtime.shipping.changes.tracker import InputChanges, Tracker
from ipyray_runtime.shipping.collector import without_collection
from ipyray_runtime.shipping.context import Namespace, Receiver, Reducers
from ipyray_runtime.shipping.memory import BlockIndex, Digests
from ipyray_runtime.shipping.outputs import (
    KeptValue,
    KeptValueWriter,
    ReplyWriter,
    left_behind_note,
)
from ipyray_runtime.shipping.paths import Untransportable, path_to, reachable, type_name
from ipyray_runtime.shipping.payload import Payload, PayloadBuilder, PayloadContents, read_header
from ipyray_runtime.shipping.reader import VALUE, Reader
from ipyray_runtime.shipping.types import classes
from ipyray_runtime.shipping.values import NOTHING, KeptSource, KeptValues
from ipyray_runtime.shipping.writer import Writer

# Present in a namespace that has outlived a run, as an actor's does.
_RUN_MARK = "__ipyray_run__"
_ABSENT = object()
_CALL_NAMES = {CALL_FUNCTION, CALL_ARGUMENTS}

# Gives a run its inputs. What it returns reads the variables as that run sees them.
Bind: TypeAlias = Callable[[Namespace], Callable[[], Namespace]]


@dataclass
class Collected:
    """A reply, and the values that stay on the cluster."""

    payload: Payload
    kept: list[KeptValue]


def begin_run(namespace: Namespace) -> None:
    """Forget the classes of earlier runs, if the namespace has been emptied since."""
    if _RUN_MARK not in namespace:
        classes.forget_classes(namespace)
        namespace[_RUN_MARK] = True


@without_collection()
def unpack(
    payload: Payload,
    namespace: Namespace,
    *,
    kept: Mapping[str, KeptSource] = NOTHING,
    protected: Container[str] = (),
    track: bool = True,
    reducers: Reducers = NOTHING,
    bind: Bind | None = None,
) -> "LoadedInputs":
    """Bind a cell's inputs in `namespace`, or by `bind`, except for the `protected` names."""
    begin_run(namespace)
    header = read_header(payload)
    names = frozenset(name for name, *_ in header["segments"])
    if listed := {name for name in names if name.startswith(subclasses.SEGMENT)}:
        gc.collect()  # or a library's class would still list those of earlier runs
    kept_values = KeptValues(namespace, kept, arriving=names)
    receiver = Receiver(namespace, namespace, refresh_classes=True)
    reader = Reader(
        header, PayloadContents(payload), receiver, kept_values.find, keep_strides=track
    )
    loaded = reader.load()
    for name in header["submodules"]:
        with suppress(ImportError):  # the cell meets the error if it uses the module
            importlib.import_module(name)
    hidden = {name: loaded.pop(name) for name in _CALL_NAMES & loaded.keys()}
    edits = extras.take(loaded)
    values = {n: value for n, value in loaded.items() if n not in protected and n not in listed}
    if bind is None:
        namespace.update(values)
    variables = bind(values) if bind else namespace.copy
    for name in header["deletable"]:
        namespace.setdefault(name, _ABSENT)  # the cell only deletes it, so any value will do
    objects = reader.objects()
    for number in header["temporary"]:
        objects.nodes[number] = None
    tracker = Tracker(objects, namespace, kept_values.values.values())
    received = {piece.digest for piece in payload}
    result = LoadedInputs(
        hidden, namespace, variables, tracker, kept_values, received, track, reducers
    )
    result.edits, result.notes = edits, receiver.notes if header.get("optional") else []
    for name in header["resizable"]:
        if name in loaded and name not in protected:
            namespace[name] = loaded[name].copy("K")
    return result


@dataclass
class LoadedInputs:
    """A cell's inputs on the worker, and the memory of how they arrived."""

    call: Namespace  # a call's function and arguments, which are no variables
    _namespace: Namespace
    _read_variables: Callable[[], Namespace]
    _tracker: Tracker
    _kept: KeptValues
    _received: set[bytes]  # the digests of the payload's pieces
    _tracking: bool
    _reducers: Reducers

    def __post_init__(self) -> None:
        self.edits: list[Any] = []  # what the notebook has changed in modules
        self.notes: list[str] = []
        self._before = self._read_variables()
        self._after = self._before
        kept = self._kept.objects.items() if self._tracking else ()
        self._kept_trackers = {key: Tracker(objects, self._namespace) for key, objects in kept}
        if self._tracking:
            for tracker in (self._tracker, *self._kept_trackers.values()):
                tracker.start(self._reducers)

    @without_collection()
    def changed_in_place(self) -> set[str]:
        """The variables that have the objects that they had, whose contents the cell changed."""
        digests, nodes = Digests(), self._tracker.nodes
        self._after = self._read_variables()
        changes = self._changes(digests)
        for number in list(changes.patches):
            # In an actor, a later run's arrival gives a class its attributes again.
            cls = nodes[number]
            if issubclass(type(cls), type) and classes.is_as_received(cls, self._namespace):
                del changes.patches[number]
        return set(self._holders(changes, self._changed_kept(digests)))

    @without_collection()
    def collect(
        self,
        value: Any,
        *,
        variables: bool = True,
        only: Sequence[str] = (),
        keep: Sequence[str] = (),
        max_fetch: int = 0,
        detached: bool = False,
        reducers: Reducers = NOTHING,
        edits: extras.FindExtras | None = None,
    ) -> Collected:
        """Write the reply for a cell whose last expression gave `value`.

        `edits` finds what the cell has changed in modules.
        """
        digests = Digests()
        namespace = self._namespace
        after = self._after = self._read_variables()
        kept_writer = KeptValueWriter(
            lambda: Writer(namespace, reducers, digests=digests), self._kept.values
        )
        changed_kept = self._changed_kept(digests) if variables else []
        changes = self._changes(digests) if variables else InputChanges()
        notes = self._update_kept(kept_writer, changed_kept, detached=detached)
        updated = [kept.key for kept in kept_writer.kept]
        notes += self._keep(kept_writer, keep)
        names, deleted = self._returning(only, keep, notes) if variables else (list(keep), [])
        if only and changes:
            roots = [after[name] for name in names if name in after]
            changes = self._tracker.within(changes, reachable([*roots, value]))
        builder = PayloadBuilder()

        def write(names: list[str], changes: InputChanges | None) -> dict[str, Any]:
            writer = Writer(namespace, reducers, with_bases=variables, digests=digests)
            writer.with_edits = edits is not None
            self._introduce(writer, changes, detached=detached)
            reply = ReplyWriter(writer, kept_writer, max_fetch)
            values = {name: after[name] for name in names if name in after}
            # A variable goes first, so that it lends its name to a value that has to be kept.
            first = {name: found for name, found in values.items() if found is value}
            for name, found in {**first, VALUE: value, **values}.items():
                if found is not (None if name == VALUE else _ABSENT):
                    reply.add(name, found)
            if changes:
                reply.add_patches(changes, self._tracker.nodes, self._name_of)
                reply.notes += self._change_notes(changes)
            if edits:
                extras.add(writer, edits, reply.notes)
            return writer.finish(builder) | {
                "notes": notes + kept_writer.notes + reply.notes,
                "deleted": deleted,
                "sizes": writer.sizes,
                "refs": kept_writer.descriptions,
                "updated": updated,
                "whole": detached and changes is None,
            }

        rebound = self._holding_directly(changes.replaced, only)
        if not detached:
            self._tracker.find_places(changes)
            header = write([*names, *rebound], changes if variables else None)
        else:
            holders = self._holders(changes, changed_kept)
            header = write([*names, *(n for n in holders if not only or n in only)], None)
            if variables and self._shares_with_inputs(changes, names):
                header["patching"] = write([*names, *rebound], changes)
        return Collected(builder.finish(header), kept_writer.kept)

    def _introduce(self, writer: Writer, changes: InputChanges | None, *, detached: bool) -> None:
        """Tell a writer what its reader has. Without `changes`, that is at most the code."""
        nodes, numbers = self._tracker.nodes, self._tracker.numbers
        if changes is not None and self._tracking:
            writer.known = numbers.copy()
            for number in changes.replaced:
                del writer.known[id(nodes[number])]
            writer.input_blocks = BlockIndex(self._tracker.blocks)
            writer.reader_has = () if detached else self._received
        elif not detached:
            code = (type, types.FunctionType)
            writer.known = {
                key: n for key, n in numbers.items() if issubclass(type(nodes[n]), code)
            }

    def _shares_with_inputs(self, changes: InputChanges, names: list[str]) -> bool:
        if changes or not self._tracker.numbers:
            return bool(changes)
        found = reachable(self._after[name] for name in names if name in self._after)
        shared = found.keys() & self._tracker.numbers.keys()
        return any(not issubclass(type(found[key]), type) for key in shared)

    def _assigned(self) -> list[str]:
        return [
            name
            for name, value in self._after.items()
            if self._before.get(name, _ABSENT) is not value and inputs.is_output(name, value)
        ]

    def _deleted(self) -> list[str]:
        gone = self._before.keys() - self._after.keys()
        return [name for name in gone if inputs.is_output(name, self._before[name])]

    def _returning(
        self, only: Sequence[str], keep: Sequence[str], notes: list[str]
    ) -> tuple[list[str], list[str]]:
        """The names to bind in the notebook, and those to delete."""
        deleted = self._deleted()
        if not only:
            return [*self._assigned(), *keep], deleted
        notes += [
            f"`{name}` was asked for with -o, but the cell left no such variable."
            for name in only
            if name not in self._after and name not in deleted
        ]
        return [*only, *keep], [name for name in deleted if name in only]

    def _changes(self, digests: Digests) -> InputChanges:
        return self._tracker.changes(digests, self._reducers) if self._tracking else InputChanges()

    def _changed_kept(self, digests: Digests) -> list[str]:
        trackers = self._kept_trackers.items()
        return [key for key, tracker in trackers if tracker.changes(digests, self._reducers)]

    def _holders(self, changes: InputChanges, changed_kept: list[str]) -> list[str]:
        """The variables whose values were changed in place."""
        if not changes and not changed_kept:
            return []
        kept = {id(self._kept.values[key]) for key in changed_kept}
        holders = []
        for name, value in self._before.items():
            if self._after.get(name, _ABSENT) is value and inputs.is_output(name, value):
                found = reachable([value])
                if not kept.isdisjoint(found) or self._tracker.within(changes, found):
                    holders.append(name)
        return holders

    def _holding_directly(self, numbers: set[int], only: Sequence[str]) -> list[str]:
        """The variables that must be rebound, since no patch can make them see a new object."""
        if not numbers:
            return []
        wanted = {id(self._tracker.nodes[number]) for number in numbers}

        def holds(value: Any) -> bool:
            return id(value) in wanted or (
                issubclass(type(value), tuple) and any(map(holds, value))
            )

        items = self._after.items()
        return [
            n for n, v in items if inputs.is_output(n, v) and holds(v) and (not only or n in only)
        ]

    def _update_kept(
        self, kept_writer: KeptValueWriter, keys: list[str], *, detached: bool
    ) -> list[str]:
        notes = []
        for key in keys:
            value = self._kept.values[key]
            name = self._kept.objects[key].label
            del kept_writer.keys[id(value)]
            try:
                if not detached:
                    kept_writer.keep(name, value, key)
            except Untransportable as error:
                notes.append(f"The change to the kept value `{name}` is lost: {error.reason}")
        return notes

    def _keep(self, kept_writer: KeptValueWriter, names: Sequence[str]) -> list[str]:
        notes = []
        for name in names:
            value = self._after.get(name, _ABSENT)
            try:
                if value is _ABSENT:
                    notes.append(f"`{name}` was not kept: the cell left no such variable.")
                else:
                    key = kept_writer.keys.get(id(value)) or kept_writer.keep(name, value)
                    kept_writer.by_name[name] = key
            except Untransportable as error:
                notes.append(left_behind_note(name, error))
        return notes

    def _change_notes(self, changes: InputChanges) -> list[str]:
        notes = [
            f"{self._name_of(number)} cannot be updated in place, so it was replaced by a copy. "
            "Objects that the cell did not use still hold the old one."
            for number in sorted(changes.replaced)[:3]
        ]
        return notes + [
            f"The change to {self._name_of(number)} was left behind: it can no longer be pickled. "
            "Changes to the objects that it holds did come back."
            for number in sorted(changes.unreadable)[:3]
        ]

    def _name_of(self, number: int) -> str:
        obj = self._tracker.nodes[number]
        variables = [(n, v) for n, v in self._before.items() if inputs.is_output(n, v)]
        for name, value in sorted(variables, key=lambda variable: variable[1] is not obj):
            if id(obj) in reachable([value]):
                return f"`{name}{path_to(obj, value)}`"
        return f"a {type_name(obj)}"
