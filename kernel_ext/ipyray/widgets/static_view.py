"""A view at one moment, and its two forms: HTML for a saved notebook, text for a terminal."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape

_TEXT_ROWS = 15
_CELL_CHARACTERS = 48
_LAST_CELL_CHARACTERS = 200
_LINE_CHARACTERS = 2000
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")

# The first rule hides the widget before this output when it has no kernel to draw from.
# An untrusted notebook loses the whole element, and is still readable.
_STYLE = """<style>
.jp-OutputArea-child:has(+.jp-OutputArea-child .ipyray-saved):not(:has(.ipyray)){display:none}
.ipyray-saved{font-size:13px;font-variant-numeric:tabular-nums}
div.ipyray-saved p{margin:4px 0}
div.ipyray-saved .rows{max-height:330px;overflow:auto;margin-bottom:8px}
div.ipyray-saved table{margin:0;table-layout:auto}
div.ipyray-saved :is(th,td){padding:3px 10px;white-space:nowrap}
div.ipyray-saved th{position:sticky;top:0;background:var(--jp-layout-color0,#fff)}
div.ipyray-saved .words{text-align:left;white-space:normal}
</style>"""


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    total: int
    """How many rows there would be if none were left out."""
    rest: str = ""
    """Where to find the others."""
    wordy: bool = False
    """Whether the last column holds sentences."""


@dataclass(frozen=True)
class Picture:
    svg: str
    caption: str


@dataclass
class StaticView:
    """Every string is plain text, and may be the user's."""

    title: str
    lines: list[str] = field(default_factory=list)
    picture: Picture | None = None
    table: Table | None = None


def as_text(views: Sequence[StaticView]) -> str:
    blocks = []
    for view in views:
        lines = [_cut(line, _LINE_CHARACTERS) for line in (view.title, *view.lines)]
        if (table := view.table) and table.rows:
            rows = [_cells(table, row) for row in (table.header, *table.rows[:_TEXT_ROWS])]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
            lines += _left_out(table, len(rows) - 1)
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def as_html(views: Sequence[StaticView], css_class: str) -> str:
    # These classes keep MathJax from reading a name with two dollar signs as mathematics.
    parts = [f'<div class="ipyray-saved {css_class} tex2jax_ignore mathjax_ignore">', _STYLE]
    for view in views:
        parts.append(f"<p><b>{_escaped(view.title)}</b></p>")
        parts += [f"<p>{_escaped(line)}</p>" for line in view.lines]
        if picture := view.picture:
            # An image, because an untrusted notebook keeps images and drops <svg>.
            source = "data:image/svg+xml;base64," + base64.b64encode(picture.svg.encode()).decode()
            parts.append(f'<img alt="{_escaped(picture.caption)}" src="{source}">')
        if (table := view.table) and table.rows:
            head = _row(table, table.header, "th")
            body = "".join(_row(table, row, "td") for row in table.rows)
            parts.append(f'<div class="rows"><table><thead>{head}</thead>')
            parts.append(f"<tbody>{body}</tbody></table></div>")
            parts += [f"<p>{_escaped(line)}</p>" for line in _left_out(table, len(table.rows))]
    return "".join([*parts, "</div>"])


def printable(text: str) -> str:
    """Without what a terminal would obey, or XML refuse."""
    return _CONTROL.sub(" ", text)


def _row(table: Table, row: Sequence[str], tag: str) -> str:
    cells = [f"<{tag}>{escape(cell)}</{tag}>" for cell in _cells(table, row)]
    if table.wordy:
        cells[-1] = cells[-1].replace(">", ' class="words">', 1)
    return f"<tr>{''.join(cells)}</tr>"


def _cells(table: Table, row: Sequence[str]) -> list[str]:
    last = _LAST_CELL_CHARACTERS if table.wordy else _CELL_CHARACTERS
    return [*(_cut(cell, _CELL_CHARACTERS) for cell in row[:-1]), _cut(row[-1], last)]


def _left_out(table: Table, shown: int) -> list[str]:
    return [f"and {table.total - shown:,} more{table.rest}"] if table.total > shown else []


def _cut(text: str, limit: int) -> str:
    return printable(text if len(text) <= limit else text[: limit - 1] + "…")


def _escaped(line: str) -> str:
    return escape(_cut(line, _LINE_CHARACTERS))
