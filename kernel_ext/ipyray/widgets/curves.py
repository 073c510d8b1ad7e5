"""Learning curves as a small SVG, in colours that suit light and dark pages."""

import math
from collections.abc import Callable, Sequence
from html import escape

from ipyray.widgets.figures import counted, short
from ipyray.widgets.static_view import Picture, printable
from ipyray_runtime.protocol.rows import SweepRow, TrialRow

MAX_CURVES = 40
MAX_DOTS = 600
_WIDTH, _HEIGHT = 640, 220
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 628, 26, 198
_GREY, _BLUE, _ORANGE = "#858d98", "#3f84d8", "#f0650f"


def draw(sweep: SweepRow, ranked: Sequence[TrialRow]) -> Picture | None:
    """Curves of the best trials; or each trial's score, where trials report only once."""
    by_step = any(len(trial["curve"]) > 1 for trial in ranked)
    series = []
    for trial in ranked:
        reported = trial["curve"] if by_step else [(trial["number"], trial["score"] or 0.0)]
        finite = [(float(x), float(y)) for x, y in reported if not isinstance(y, str)]
        if finite and trial["score"] is not None:
            series.append((trial, finite))
    if not series:
        return None
    total = len(series)
    series = series[: MAX_CURVES if by_step else MAX_DOTS]
    every = [point for _, points in series for point in points]
    across, x_ticks = _scale([x for x, _ in every], _LEFT + 6, _RIGHT, may_be_log=False)
    up, y_ticks = _scale([y for _, y in every], _BOTTOM - 4, _TOP + 4, may_be_log=True)

    shapes = [
        *(f'<path d="M{_LEFT} {up(y)}H{_RIGHT}" stroke="{_GREY}" opacity=".25"/>' for y in y_ticks),
        *(_text(_LEFT - 6, up(y) + 4, short(y), "end") for y in y_ticks),
        *(_text(across(x), _BOTTOM + 15, short(x), "middle") for x in x_ticks if x == int(x)),
    ]
    best_first = sorted(series, key=lambda one: one[0]["number"] != sweep["best"])
    for trial, points in reversed(best_first):
        best = trial["number"] == sweep["best"]
        colour = _ORANGE if best else _BLUE if trial["state"] == "done" else _GREY
        width = (2.5 if best else 1.1) + (4 if len(points) == 1 else 0)
        path = "L".join(f"{across(x)} {up(y)}" for x, y in points)
        faint = "" if best else ' opacity=".6"'
        shapes.append(f'<path d="M{path}h0" stroke="{colour}" stroke-width="{width}"{faint}/>')

    some = f"the best {len(series)} of " if len(series) < total else ""
    caption = f"{sweep['metric'][:60]} by {'step' if by_step else 'trial'}, "
    caption += f"{some}{counted(total, 'trial')}"
    shapes.append(_text(_LEFT, 13, caption, "start"))
    if sweep["best"] is not None:
        shapes.append(_text(_RIGHT, 13, f"best: trial {sweep['best']}", "end", _ORANGE))
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" '
        f'viewBox="0 0 {_WIDTH} {_HEIGHT}" fill="none" stroke-linecap="round" '
        f'stroke-linejoin="round" font-family="sans-serif" font-size="11">{"".join(shapes)}</svg>'
    )
    return Picture(svg, caption, _WIDTH, _HEIGHT)


def _text(x: float, y: float, text: str, anchor: str, colour: str = _GREY) -> str:
    place = f'x="{x:g}" y="{y:g}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{escape(printable(text))}</text>'


def _scale(
    values: Sequence[float], first: int, last: int, may_be_log: bool
) -> tuple[Callable[[float], float], list[float]]:
    """The function from a value to its pixel, and round values to label."""
    low, high = min(values), max(values)
    log = may_be_log and low > 0 and high / low > 300
    # Halves, so that the span of two huge values cannot overflow.
    warp: Callable[[float], float] = math.log10 if log else lambda value: value / 2
    span = warp(high) - warp(low)
    if span < 1e-300:
        return lambda _value: (first + last) / 2, [low]

    def pixel(value: float) -> float:
        return round(first + (last - first) * ((warp(value) - warp(low)) / span), 1)

    if log:
        powers = range(math.ceil(warp(low)), math.floor(warp(high)) + 1, math.ceil(span / 5))
        return pixel, [10.0**power for power in powers]
    unit = 10.0 ** math.floor(math.log10(span / 3))
    step = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 3.001)
    counts = range(math.ceil(low / step), math.floor(high / step) + 1)
    return pixel, [float(f"{count * step:.12g}") for count in counts[:8]]
