"""Small SVG charts, in colours that suit light and dark pages."""

import math
from collections.abc import Callable, Sequence
from html import escape

from ipyray.widgets.figures import short
from ipyray.widgets.ranking import RankedLine
from ipyray.widgets.static_view import Picture, printable
from ipyray_runtime.protocol.rows import SweepRow

Point = tuple[float, float]

LEFT, RIGHT = 56, 628
_WIDTH, _TOP = 640, 26
GREY, BLUE, ORANGE, PURPLE = "#858d98", "#3f84d8", "#f0650f", "#a56fe0"
_SERIES = (BLUE, "#14a899", PURPLE, "#d39a14", "#e05c92", "#7a8ea1")


def series_colour(index: int) -> str:
    return _SERIES[index] if index < len(_SERIES) else f"hsl({index * 137 % 360},60%,55%)"


def colour_of(sweep: SweepRow, line: RankedLine) -> str:
    if line.state != "done":
        return GREY
    if line.part:
        return series_colour([part["name"] for part in sweep["parts"]].index(line.part))
    return ORANGE if line.best else PURPLE if line.inherited else BLUE


class Canvas:
    """Its vertical axis spans `ys`. `across` lays out a horizontal one, as often as needed."""

    def __init__(self, ys: Sequence[float], height: int = 220, margin: int = 22) -> None:
        self.height, self.bottom = height, height - margin
        self._up, ticks = _scale(ys, self.bottom - 4, _TOP + 4, None)
        self._shapes: list[str] = []
        for y in ticks:
            rule = f'<path d="M{LEFT} {self._up(y)}H{RIGHT}" stroke="{GREY}" opacity=".25"/>'
            self._shapes.append(rule)
            self.text(LEFT - 6, self._up(y) + 4, short(y), "end")
        self._across: Callable[[float], float] = float

    def across(
        self,
        xs: Sequence[float],
        span: tuple[int, int] = (LEFT + 6, RIGHT - 6),
        log: bool | None = False,
        label: Callable[[float], str] = short,
        ticks: Sequence[float] = (),
    ) -> None:
        """With `log=None` the values decide. A tick whose label is empty is left out."""
        self._across, found = _scale(xs, *span, log)
        found = list(ticks) or found
        for x in found[:: math.ceil(len(found) * 36 / (span[1] - span[0] + 36)) or 1]:
            self.text(self._across(x), self.bottom + 15, label(x), "middle")

    def line(self, points: Sequence[Point], colour: str, bold: bool = False) -> None:
        """A single point is a dot."""
        width = (2.5 if bold else 1.1) + (4 if len(points) == 1 else 0)
        path = "L".join(f"{self._across(x)} {self._up(y)}" for x, y in points)
        faint = "" if bold else ' opacity=".6"'
        self._shapes.append(
            f'<path d="M{path}h0" stroke="{colour}" stroke-width="{width}"{faint}/>'
        )

    def text(self, x: float, y: float, text: str, anchor: str) -> None:
        place = f'x="{x:g}" y="{y:g}" text-anchor="{anchor}"'
        self._shapes.append(f'<text {place} fill="{GREY}">{escape(printable(text))}</text>')

    def picture(self, caption: str, keys: Sequence[tuple[str, str]] = ()) -> Picture:
        """`keys` are words and their colours."""
        self.text(LEFT, 13, caption, "start")
        words = (
            f'<tspan dx="10" fill="{c}">{escape(printable(key[:24]))}</tspan>' for key, c in keys
        )
        legend = f'<text x="{RIGHT}" y="13" text-anchor="end">{"".join(words)}</text>'
        svg = (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{self.height}" '
            f'viewBox="0 0 {_WIDTH} {self.height}" fill="none" stroke-linecap="round" '
            'stroke-linejoin="round" font-family="sans-serif" font-size="11">'
            f"{''.join(self._shapes)}{legend}</svg>"
        )
        return Picture(svg, caption, _WIDTH, self.height)


def keys_of(sweep: SweepRow, lines: Sequence[RankedLine]) -> list[tuple[str, str]]:
    if compared := sweep.get("parts"):
        return [(part["name"], series_colour(index)) for index, part in enumerate(compared)]
    keys = [("inherited", PURPLE)] * any(line.inherited for line in lines)
    if best := next((line for line in lines if line.best), None):
        noun = "config" if sweep["seeds"] > 1 else "trial"
        keys.append(
            ("Pareto front" if sweep.get("front") else f"best: {noun} {best.number}", ORANGE)
        )
    return keys


def _scale(
    values: Sequence[float], first: int, last: int, log: bool | None
) -> tuple[Callable[[float], float], list[float]]:
    """The function from a value to its pixel, and round values to label."""
    low, high = min(values), max(values)
    # Over a shorter span, a logarithmic axis might have no label.
    log = log is not False and low > 0 and high / low > (20 if log else 300)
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
