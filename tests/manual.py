"""The examples in the manual, as cells that a notebook can run.

A `text` block right after a `python` block is what that cell shows. There, a number stands for any
number and `...` for any text. A first line that names an error means that the cell raises it.
"""

import re
from dataclasses import dataclass

from tests.harness import ROOT

DOCS = ROOT / "docs"
RESTART = "restart the kernel"
_EXAMPLE = re.compile(
    r"^(?:<!-- ([^\n]*) -->\n+)?```python\n(.*?)\n```\n(?:\n?```text\n(.*?)\n```)?", re.M | re.S
)
_NUMBER = re.compile(r"\d+(\.\d+)?")


@dataclass
class Example:
    remark: str  # the comment before it
    code: str
    shows: str

    @property
    def error(self):
        found = re.match(r"([A-Z][a-z]+[A-Z]\w+|Unschedulable): ", self.shows)
        return found and found[1]


def examples(page):
    return [Example(*parts) for parts in _EXAMPLE.findall((DOCS / page).read_text())]


def commands(page):
    return re.findall(r"^```sh\n(.*?)\n```", (DOCS / page).read_text(), re.M | re.S)


def lacking(shows, shown):
    """The lines of a `text` block that the cell did not show."""

    def loosely(text):
        return " ".join(_NUMBER.sub("0", text).split())

    return [
        line
        for line in shows.splitlines()
        if not re.search(
            ".*".join(re.escape(loosely(part)) for part in line.split("...")), loosely(shown)
        )
    ]


def follow(notebook, chosen):
    """Runs the examples in order, and returns each one's cell."""
    cells = []
    for example in chosen:
        if example.remark == RESTART:
            notebook.restart()
        cell = notebook.attempt(example.code, 600)
        assert cell.error == example.error, f"{example.code}\n{cell.traceback}"
        # Only this is a fault: the libraries in an example may warn on stderr.
        assert "UsageError" not in cell.stderr, f"{example.code}\n{cell.stderr}"
        displayed = [data.get("text/plain", "") for data in cell.displays]
        shown = "\n".join([cell.stdout, *displayed, cell.result or "", cell.traceback])
        assert not lacking(example.shows, shown), f"{example.code}\nshowed\n{shown}"
        cells.append(cell)
    return cells
