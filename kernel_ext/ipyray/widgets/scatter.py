"""The static charts of a score against something else: each dimension, or another objective."""

import math
import random
from collections.abc import Sequence

from ipyray.widgets import figures
from ipyray.widgets.canvas import LEFT, RIGHT, Canvas, colour_of, keys_of
from ipyray.widgets.ranking import RankedLine, objectives
from ipyray.widgets.static_view import Picture
from ipyray_runtime.protocol.rows import Dimension, Plain, SweepRow

MAX_DOTS = 100
MAX_PANELS = 4


def pareto(sweep: SweepRow, ranked: Sequence[RankedLine]) -> Picture | None:
    """Of the first two objectives."""
    first, second = objectives(sweep)[:2]
    both = [
        line for line in ranked if _is_number(line.score) and _is_number(line.metrics.get(second))
    ]
    if not (lines := _some(both, 4 * MAX_DOTS)):
        return None
    points = [(float(line.metrics[second] or 0), float(line.score or 0)) for line in lines]
    canvas = Canvas([y for _, y in points], margin=36)
    canvas.across([x for x, _ in points], log=None)
    for line, point in zip(lines, points, strict=True):
        canvas.line([point], colour_of(sweep, line), line.best)
    canvas.text((LEFT + RIGHT) / 2, canvas.height - 5, second[:60], "middle")
    caption = f"{first[:30]} against {second[:30]}{_share(lines, both)}"
    return canvas.picture(caption, keys_of(sweep, ranked))


def slices(sweep: SweepRow, ranked: Sequence[RankedLine]) -> Picture | None:
    """A panel for each of the most important dimensions."""
    scored = [line for line in ranked if _is_number(line.score)]
    lines = _some(scored, MAX_DOTS)
    known = [d for d in sweep["dimensions"] if any(d["name"] in _settings(one) for one in lines)]
    dimensions = sorted(known, key=lambda d: -sweep["importance"].get(d["name"], 0))[:MAX_PANELS]
    if len(lines) < 2 or not dimensions:
        return None
    canvas = Canvas([float(line.score or 0) for line in lines], height=190, margin=36)
    width = (RIGHT - LEFT) // len(dimensions)
    for index, dimension in enumerate(dimensions):
        left = LEFT + index * width
        _panel(canvas, sweep, lines, dimension, (left + 22, left + width - 22))
        canvas.text(left + width / 2, canvas.height - 5, dimension["name"][: width // 7], "middle")
    which = (
        "each dimension" if len(known) <= MAX_PANELS else f"{MAX_PANELS} of {len(known)} dimensions"
    )
    return canvas.picture(f"{sweep['metric'][:40]} against {which}{_share(lines, scored)}")


def _panel(
    canvas: Canvas,
    sweep: SweepRow,
    lines: Sequence[RankedLine],
    dimension: Dimension,
    span: tuple[int, int],
) -> None:
    lines = [line for line in lines if dimension["name"] in _settings(line)]
    values = [_settings(line)[dimension["name"]] for line in lines]
    if dimension["scale"] != "category" and all(map(_is_number, values)):
        xs = [float(value or 0) for value in values]
        canvas.across(xs, span, log=dimension["scale"] == "log")
    else:
        levels = sorted(set(values), key=lambda v: (v if _is_number(v) else math.inf, str(v)))
        xs = [levels.index(value) for value in values]
        room = max(6, (span[1] - span[0] + 40) // len(levels) // 6)
        names = [figures.setting(level)[:room] for level in levels]
        canvas.across(xs, span, label=lambda x: names[int(x)], ticks=range(len(levels)))
    for line, x in zip(lines, xs, strict=True):
        canvas.line([(x, float(line.score or 0))], colour_of(sweep, line), line.best)


def _settings(line: RankedLine) -> dict[str, Plain]:
    return line.trials[0]["config"] | line.trials[0].get("choices", {})


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def _some(ranked: Sequence[RankedLine], most: int) -> list[RankedLine]:
    """The best and a sample of the rest, with the best last, to be drawn on top."""
    top = sorted(ranked, key=lambda line: not line.best)
    if len(top) > most:
        top[most // 2 :] = random.Random(0).sample(top[most // 2 :], most // 2)
    return top[::-1]


def _share(drawn: Sequence[RankedLine], every: Sequence[RankedLine]) -> str:
    return f", {len(drawn)} of {len(every):,} drawn" if len(drawn) < len(every) else ""
