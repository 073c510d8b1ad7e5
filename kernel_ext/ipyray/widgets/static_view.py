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

_CHART_LEFT_OUT = (
    "This export was sanitized, which leaves out the charts. To keep them, export again with "
    "Sanitize HTML output turned off, or run: jupyter nbconvert --to html NOTEBOOK"
)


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
    width: int
    height: int


@dataclass
class StaticView:
    """Every string is plain text, and may be the user's."""

    title: str
    lines: list[str] = field(default_factory=list)
    pictures: Sequence[Picture] = ()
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
    """Of only the tags that a sanitized export keeps: it shows any other as raw text."""
    # These classes keep MathJax from reading a name with two dollar signs as mathematics.
    classes = f"ipyray-saved {escape(css_class)} tex2jax_ignore mathjax_ignore"
    parts = [f'<div class="{classes}" style="font-size:13px">']
    for view in views:
        parts.append(_line(f"<b>{_escaped(view.title)}</b>"))
        parts += [_line(_escaped(line)) for line in view.lines]
        parts += [_picture(one, one is view.pictures[0]) for one in view.pictures]
        if (table := view.table) and table.rows:
            head = _row(table, table.header, "<b>{}</b>")
            body = "".join(_row(table, row, "{}") for row in table.rows)
            parts.append('<div style="max-height:330px;overflow:auto;margin-bottom:8px">')
            parts.append(f'<table style="margin:0;table-layout:auto">{head}{body}</table></div>')
            parts += [_line(_escaped(line)) for line in _left_out(table, len(table.rows))]
    return "".join([*parts, "</div>"])


def printable(text: str) -> str:
    """Without what a terminal would obey, or XML refuse."""
    return _CONTROL.sub(" ", text)


def _line(html: str) -> str:
    return f'<div style="margin:4px 0">{html}</div>'


def _picture(picture: Picture, noted: bool) -> str:
    """Sanitizing takes away `style` and `hidden`, so that the note stands in for the charts."""
    source = "data:image/svg+xml;base64," + base64.b64encode(picture.svg.encode()).decode()
    style = (
        f"width:{picture.width}px;max-width:100%;height:{picture.height}px;"
        f"background-image:url({source});background-repeat:no-repeat;background-size:contain;"
        "print-color-adjust:exact"
    )
    caption = _escaped(picture.caption)
    named = f'class="chart" role="img" title="{caption}"'
    note = f'<div hidden="hidden"><i>{_CHART_LEFT_OUT}</i></div>' if noted else ""
    return f'<div {named} style="{style}">{note}</div>'


def _row(table: Table, row: Sequence[str], form: str) -> str:
    cells = [f"<td>{form.format(escape(cell))}</td>" for cell in _cells(table, row)]
    if table.wordy:
        cells[-1] = cells[-1].replace(">", ' style="text-align:left;white-space:normal">', 1)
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
