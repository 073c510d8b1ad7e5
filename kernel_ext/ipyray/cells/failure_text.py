"""A background job's error, as text for under its cell. Nothing is fetched or unpickled."""

import re

from ipyray import session
from ipyray.cells.explanation import with_notebook_lines
from ipyray.cells.progress import Progress


def failure_text(progress: Progress) -> str:
    """Of a job that has failed."""
    finished = progress.finished
    assert finished
    fault, where = finished.fault, ""
    if not finished.HasField("fault"):
        part = finished.failed_part
        ending = progress.endings[part]
        label = progress.label(part) if progress.items is None else f"item {part}"
        fault, where = ending.fault, label and f"Raised by {label}.\n"
        if ending.HasField("raised"):
            return re.sub(r'File "([^"\n]+)"', _as_cell, ending.raised.traceback) + where
    return f"{fault.error}: {with_notebook_lines(fault.message)}\n{where}"


def _as_cell(file: re.Match[str]) -> str:
    shell = session.current().shell
    name = shell.compile.format_code_name(file[1]) if shell else None
    return " ".join(name) if name else file[0]
