"""The Pareto front. A point has a number for each objective, and lower is better in all."""

import math
import operator
from collections.abc import Mapping

Point = tuple[float, ...]


class Front:
    """The configs that no other beats in one objective while being as good in the rest."""

    def __init__(self) -> None:
        self._configs: dict[Point, list[int]] = {}

    def add(self, config: int, point: Point) -> bool:
        """Returns whether the front has moved, which a tie does not do."""
        if point in self._configs:
            self._configs[point].append(config)
            return False
        if any(all(map(operator.le, other, point)) for other in self._configs):
            return False
        beaten = [other for other in self._configs if all(map(operator.le, point, other))]
        for other in beaten:
            del self._configs[other]
        self._configs[point] = [config]
        return True

    def points(self) -> dict[int, Point]:
        """By config, the best in the first objective first."""
        return {c: point for point, configs in sorted(self._configs.items()) for c in configs}


def spread(points: Mapping[int, Point], most: int) -> list[int]:
    """So many of a front's configs: its ends, and those furthest from their neighbours."""
    left = dict(points)
    while len(left) > most:
        room = dict.fromkeys(left, 0.0)
        for values in zip(*left.values(), strict=True):
            line = sorted(zip(values, left, strict=True))
            width = line[-1][0] - line[0][0] or 1.0
            room[line[0][1]] = room[line[-1][1]] = math.inf
            for before, (_, config), after in zip(line, line[1:], line[2:], strict=False):
                room[config] += (after[0] - before[0]) / width
        del left[min(room, key=room.__getitem__)]
    return list(left)
