"""torch's optimizers, whose own pickle leaves out their hooks and a subclass's attributes."""

import sys
import weakref
from typing import Any

from ipyray_runtime.shipping.context import Reduction, Sender
from ipyray_runtime.shipping.types import devices


class ScheduledStep:
    """Stands for the closure that a scheduler puts around `step`, and warns of if it is gone."""

    _wrapped_by_lr_sched = True

    def __init__(self, optimizer: Any) -> None:
        self._optimizer = weakref.ref(optimizer)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        optimizer: Any = self._optimizer()
        optimizer._opt_called = True
        return type(optimizer).step(optimizer, *args, **kwargs)

    def __reduce__(self) -> Reduction:
        return ScheduledStep, (self._optimizer(),)


def reduce_optimizer(optimizer: Any, sender: Sender) -> Reduction | None:
    devices.follow_parameters(optimizer)
    base, cls = sys.modules["torch.optim"].Optimizer, type(optimizer)
    methods = ("__getstate__", "__reduce__", "__reduce_ex__")
    if sender.as_released or any(getattr(cls, it) is not getattr(base, it) for it in methods):
        return None
    state = dict(vars(optimizer))
    if hasattr(state.get("step"), "_wrapped_by_lr_sched"):
        state["step"] = ScheduledStep(optimizer)
    return *optimizer.__reduce_ex__(5)[:2], state
