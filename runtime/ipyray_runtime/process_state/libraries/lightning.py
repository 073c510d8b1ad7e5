"""A `LightningModule`'s trainer. Its own pickle drops it, and `current_epoch` is then 0."""

from typing import Any

from lightning.pytorch import LightningModule

from ipyray_runtime.process_state.library import Library
from ipyray_runtime.shipping.context import NotKept


def _reduce(module: Any) -> tuple[Any, ...] | None:
    make, arguments, state, *rest = module.__reduce_ex__(5)
    if type(state) is not dict or vars(module).get("_trainer") is None:
        return None
    # The trainer holds the data, which must not be stored with each kept model.
    return make, arguments, state | {"_trainer": NotKept(module._trainer)}, *rest


LIBRARY = Library(reducers={LightningModule: _reduce})
