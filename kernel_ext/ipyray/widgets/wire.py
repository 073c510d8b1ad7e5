"""What the browser is sent, in the same form by a kernel and by the Jupyter server."""

import dataclasses
import importlib.util
import inspect
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict, cast, get_args, get_origin

from ipyray.widgets.sources import TableSource
from ipyray_runtime.errors import ClusterLost, ErrorCode, IpyrayError
from ipyray_runtime.protocol import actions
from ipyray_runtime.protocol.rows import Changes, Row

# The server extension sets this to its IPYRAY_HOME, and its kernels inherit it.
SERVED_HOME = "IPYRAY_LAB_HOME"
# A page of this size is parsed in a few milliseconds.
PAGE_BYTES = 200_000
# Of more trials than this in one answer, only those that a view draws first have their curves.
CURVES = 200
# What a page sends for a button, in the order in which `press` takes them.
PRESS_FIELDS = ("name", "arguments", "request")

_compact = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


class Problem(TypedDict):
    """An error, as a page gets it. The page shows `message`, and acts on `kind` and `code`."""

    kind: Literal["lost", "gone", "refused"]
    message: str
    code: NotRequired[ErrorCode]


def problem_of(error: IpyrayError) -> Problem:
    """The error as a sentence. That of a lost cluster goes on to a chain, which `%why` shows."""
    lost = isinstance(error, ClusterLost)
    text = (str(error).partition("\n")[0] if lost else str(error)).strip()
    sentence = text[:1].upper() + text[1:] + ("" if text.endswith((".", "?")) else ".")
    problem: Problem = {"kind": "lost" if lost else "refused", "message": sentence}
    return {**problem, "code": cast(ErrorCode, error._code)} if error._code else problem


def arguments_of(button: actions.Action[..., Any]) -> dict[str, Any]:
    parameters = inspect.signature(button.declaration).parameters.values()
    return {one.name: one.annotation for one in parameters if one.default is one.empty}


def press(source: TableSource, name: object, arguments: object, request: object = None) -> Any:
    """Run a button's action. The gateway has others, which are not for a page to call."""
    action = actions.BY_NAME.get(name) if isinstance(name, str) else None
    if action is None or not action.button:
        raise IpyrayError(f"no button is called {str(name)[:60]!r}")
    wanted = arguments_of(action)
    if not (
        isinstance(arguments, Mapping)
        and arguments.keys() == wanted.keys()
        and all(_is(arguments[key], kind) for key, kind in wanted.items())
    ):
        described = ", ".join(f"{key} ({kind.__name__})" for key, kind in wanted.items())
        raise IpyrayError(f"the action {name} takes {described}")
    given = "" if request is None else request
    if not (isinstance(given, str) and re.fullmatch(r"[A-Za-z0-9_-]{0,64}", given)):
        raise IpyrayError("a request's id is up to 64 letters, digits, dashes and underscores")
    return source.act(dataclasses.replace(action(**arguments), request=given))


def _is(value: Any, kind: Any) -> bool:
    if get_origin(kind) is list:
        return type(value) is list and all(_is(item, *get_args(kind)) for item in value)
    return type(value) is kind


def pages(changes: Changes) -> Iterator[str]:
    """One answer as lines of JSON, each a `Changes`. Only the first can have `reset`."""
    reset = changes["reset"]
    drops = {name: table["drop"] for name, table in changes["tables"].items() if table["drop"]}
    puts: dict[str, list[str]] = {}
    size = 0

    def page() -> str:
        tables = ",".join(
            f'{_compact(name)}:{{"put":{{{",".join(puts.get(name, ()))}}},'
            f'"drop":{_compact(drops.get(name, []))}}}'
            for name in puts.keys() | drops.keys()
        )
        head = _compact({"cursor": changes["cursor"], "reset": reset, "now": changes["now"]})
        return f'{head[:-1]},"tables":{{{tables}}}}}'

    for name, table in changes["tables"].items():
        rows = _with_few_curves(table["put"]) if name.startswith("trials/") else table["put"]
        for key, row in rows.items():
            if size >= PAGE_BYTES:
                yield page()
                reset, drops, puts, size = False, {}, {}, 0
            entry = f"{_compact(key)}:{_compact(row)}"
            puts.setdefault(name, []).append(entry)
            size += len(entry)
    yield page()


def _with_few_curves(trials: dict[str, Row]) -> dict[str, Row]:
    """Those of the running and of both ends of the ranking, as the mode is in another table."""
    if len(trials) <= CURVES:
        return trials
    done = [key for key, row in trials.items() if row["state"] == "done"]
    done.sort(key=lambda key: float(trials[key]["score"] or 0))
    running = [key for key, row in trials.items() if row["state"] == "running"]
    kept = {*done[: CURVES // 4], *done[-CURVES // 4 :], *running[: CURVES // 2]}
    return {
        key: row if key in kept else {name: row[name] for name in row if name != "curve"}
        for key, row in trials.items()
    }


def bokeh_script() -> Path:
    """The installed BokehJS. Importing bokeh to ask it would take a second."""
    spec = importlib.util.find_spec("bokeh")
    if spec is None or spec.origin is None:
        raise IpyrayError("plots need bokeh, which is not installed")
    return Path(spec.origin).parent / "server" / "static" / "js" / "bokeh.min.js"
