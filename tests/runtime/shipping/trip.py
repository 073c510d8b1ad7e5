"""A kernel's and a worker's namespace in one process, with only copied bytes between them."""

import ast
import mmap

from ipyray_runtime import shipping
from ipyray_runtime.protocol import INLINE_BYTES


def carry(payload):
    """What the transport delivers: small pieces read-only, large ones in fresh memory."""
    carried = []
    for piece in payload:
        if len(piece.data) < INLINE_BYTES:
            data = memoryview(bytes(piece.data))
        else:
            data = memoryview(mmap.mmap(-1, len(piece.data)))
            data[:] = piece.data
        carried.append(shipping.Piece(data, piece.digest, piece.label))
    return carried


def size(payload):
    return sum(len(piece.data) for piece in payload)


def execute(source, namespace):
    """Run a cell and return its last expression."""
    tree = ast.parse(source)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, "<cell>", "exec"), namespace)
    return eval(compile(ast.Expression(last.value), "<cell>", "eval"), namespace) if last else None


class Ref(shipping.KeptHandle):
    def __init__(self, key, name, type_name, size):
        self._key, self.name, self.type_name, self.size = key, name, type_name, size


class Notebook:
    def __init__(self, source="", deliver=carry):
        """`deliver` takes inputs and kept values to the worker."""
        self.deliver = deliver
        self.names = {"__name__": "__main__"}
        self.worker = {}
        self.store = {}
        self.notes = []
        self.local(source)

    def __getitem__(self, name):
        return self.names[name]

    def local(self, source):
        return execute(source, self.names)

    def send(self, source, *, fresh=True, protected=(), track=True, **options):
        """Run a cell on the worker, and return its reply."""
        cell = shipping.analyse(source)
        self.inputs = None
        self.inputs = shipping.pack(cell.reads, self.names, cell=cell)
        if fresh:
            self.loaded = None
            self.worker.clear()
        self.worker["__name__"] = "__main__"
        kept = {key: self.deliver(self.store[key]) for key in self.inputs.kept_keys}
        inputs = self.deliver(self.inputs.payload)
        self.loaded = shipping.unpack(
            inputs, self.worker, kept=kept, protected=protected, track=track
        )
        collected = self.loaded.collect(execute(source, self.worker), **options)
        self.store.update((value.key, carry(value.payload)) for value in collected.kept)
        self.reply = carry(collected.payload)
        return self.reply

    def remote(self, source, **options):
        reply = self.send(source, **options)
        applied = self.inputs.apply(reply, Ref)
        self.notes = self.inputs.notes + applied.notes
        self.sent, self.inputs = size(self.inputs.payload), None
        return applied.value
