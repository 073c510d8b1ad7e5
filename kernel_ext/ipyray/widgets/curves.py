"""The static charts of a score over time."""

import itertools
from collections.abc import Sequence

from ipyray.widgets.canvas import Canvas, Point, colour_of, keys_of
from ipyray.widgets.figures import counted, short
from ipyray.widgets.ranking import RankedLine
from ipyray.widgets.static_view import Picture
from ipyray_runtime.protocol.rows import SweepRow

MAX_CURVES = 40
MAX_DOTS = 600


def draw(sweep: SweepRow, ranked: Sequence[RankedLine]) -> Picture | None:
    """Curves of the best trials; or each trial's score, where trials report only once."""
    trials = [(line, trial) for line in ranked for trial in line.trials]
    by_step = any(len(trial["curve"]) > 1 for _, trial in trials)
    series = []
    for line, trial in trials:
        reported = trial["curve"] if by_step else [(trial["number"], trial["score"] or 0.0)]
        finite = [(float(x), float(y)) for x, y in reported if not isinstance(y, str)]
        # A score that was inherited without its curve belongs to no step.
        stepless = by_step and line.inherited and len(finite) == 1
        if finite and trial["score"] is not None and not stepless:
            series.append((line, finite))
    if not series:
        return None
    total = len(series)
    series = series[: MAX_CURVES if by_step else MAX_DOTS]
    canvas = _canvas([point for _, points in series for point in points])
    best_first = sorted(series, key=lambda one: not one[0].best)
    for line, points in reversed(best_first):
        canvas.line(points, colour_of(sweep, line), line.best)
    some = f"the best {len(series)} of " if len(series) < total else ""
    caption = f"{sweep['metric'][:60]} by {'step' if by_step else 'trial'}, "
    return canvas.picture(f"{caption}{some}{counted(total, 'trial')}", keys_of(sweep, ranked))


def best_so_far(sweep: SweepRow, ranked: Sequence[RankedLine]) -> Picture | None:
    """A line for each sweep of a comparison."""
    done = sorted(
        (line for line in ranked if line.state == "done" and isinstance(line.score, int | float)),
        key=lambda line: (line.part, line.number),
    )
    better = max if sweep["mode"] == "max" else min
    series = []
    for _, group in itertools.groupby(done, lambda line: line.part):
        lines = list(group)
        points: list[Point] = [(lines[0].number, float(lines[0].score or 0))]
        for line in lines[1:]:
            before = points[-1][1]
            if (best := better(before, float(line.score or 0))) != before or line is lines[-1]:
                points += [(line.number, before), (line.number, best)]
        series.append((colour_of(sweep, lines[0]), points))
    if not series:
        return None
    canvas = _canvas([point for _, points in series for point in points])
    for colour, points in series:
        canvas.line(points, colour, bold=True)
    return canvas.picture(f"best {sweep['metric'][:40]} so far", keys_of(sweep, ranked))


def _canvas(points: Sequence[Point]) -> Canvas:
    canvas = Canvas([y for _, y in points])
    canvas.across([x for x, _ in points], label=lambda x: short(x) if x == int(x) else "")
    return canvas
