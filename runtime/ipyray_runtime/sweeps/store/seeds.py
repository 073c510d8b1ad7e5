"""Compares the seeds of a config: how sure their mean is, and the step that all got to."""

import math
import statistics
from collections.abc import Sequence

# The 97.5% points of Student's t, by degrees of freedom from 1.
_T = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)


def common_step(curves: Sequence[Sequence[float]]) -> int:
    """The last step, from 1, that all reached. A seed that never reported does not count."""
    return min((len(curve) for curve in curves if curve), default=0)


def at_common_step(curves: Sequence[Sequence[float]]) -> list[float]:
    step = common_step(curves)
    return [curve[step - 1] for curve in curves if curve]


def margin(scores: list[float]) -> float:
    """Half the width of the 95% interval of the mean. NaN for a single score."""
    freedom = len(scores) - 1
    if freedom < 1:
        return math.nan
    t = _T[freedom - 1] if freedom <= len(_T) else 1.96 + 2.372 / freedom + 3.07 / freedom**2
    return t * statistics.stdev(scores) / math.sqrt(len(scores))
