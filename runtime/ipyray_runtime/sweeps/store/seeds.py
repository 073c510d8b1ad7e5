"""Compares the seeds of a config that was cut short, which got to different steps."""

from collections.abc import Sequence


def common_step(curves: Sequence[Sequence[float]]) -> int:
    """The last step, from 1, that all reached. A seed that never reported does not count."""
    return min((len(curve) for curve in curves if curve), default=0)


def at_common_step(curves: Sequence[Sequence[float]]) -> list[float]:
    step = common_step(curves)
    return [curve[step - 1] for curve in curves if curve]
