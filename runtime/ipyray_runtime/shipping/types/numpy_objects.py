"""NumPy's objects other than arrays, most of which its own pickling refuses."""

import gc
import os
import sys
from pathlib import Path
from typing import Any

from ipyray_runtime.shipping.changes.patches import advance
from ipyray_runtime.shipping.context import Reduction, Refusal, Sender


def reduce_dtype(dtype: Any, sender: Sender) -> Reduction | None:
    # NumPy's own pickle makes a copy, for which `is` and `isbuiltin` give other answers.
    return (sys.modules["numpy"].dtype, (dtype.char,)) if dtype.isbuiltin == 1 else None


def reduce_record(record: Any, sender: Sender) -> Reduction | None:
    """A row of a structured array, which unlike other scalars writes through to its array."""
    base = record.base
    if not sender.with_bases or not record.dtype.names or base is None or base.dtype.hasobject:
        return None
    return _only_item, (sys.modules["numpy"].asarray(record),)


def _only_item(holder: Any) -> Any:
    return holder[()]


def reduce_ufunc(ufunc: Any, sender: Sender) -> Reduction | None:
    if not ufunc.__name__.endswith(" (vectorized)"):
        return None
    function = next(filter(callable, gc.get_referents(ufunc)))
    options = {} if ufunc.identity is None else {"identity": ufunc.identity}
    return _make_ufunc, (function, ufunc.nin, ufunc.nout, options)


def _make_ufunc(function: Any, inputs: int, outputs: int, options: dict[str, Any]) -> Any:
    import numpy

    return numpy.frompyfunc(function, inputs, outputs, **options)


def reduce_flat_iterator(iterator: Any, sender: Sender) -> Reduction:
    if len(iterator) != iterator.base.size:
        raise Refusal("it is one of a broadcast's iterators. Use the broadcast itself.")
    return _flat_iterator, (iterator.base, iterator.index)


def _flat_iterator(array: Any, index: int) -> Any:
    advance(iterator := array.flat, index)
    return iterator


def reduce_broadcast(broadcast: Any, sender: Sender) -> Reduction:
    return _broadcast, (tuple(iterator.base for iterator in broadcast.iters), broadcast.index)


def _broadcast(operands: tuple[Any, ...], index: int) -> Any:
    import numpy

    advance(broadcast := numpy.broadcast(*operands), index)
    return broadcast


def reduce_calendar(calendar: Any, sender: Sender) -> Reduction:
    return type(calendar), (calendar.weekmask, calendar.holidays)


def reduce_archive(archive: Any, sender: Sender) -> Reduction | None:
    """What `np.load` gives for an .npz file. It is opened again by its path."""
    name = archive.zip and archive.zip.filename
    if not isinstance(name, str) or not Path(name).is_file():
        return None
    if not os.path.samestat(os.fstat(archive.zip.fp.fileno()), Path(name).stat()):
        raise Refusal(f"its file {name} has been replaced. Use dict() of it, or load it again.")
    return sys.modules["numpy"].load, (str(Path(name).absolute()), None, archive.allow_pickle)
