"""The flags that say where and how work runs. Several magics share them."""

import json
from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from ipyray.magics.flags import Flag, identifiers
from ipyray.text import quantities

if TYPE_CHECKING:
    from ipyray.cells.request import RunOptions


def resources(value: object) -> dict[str, float]:
    is_json = isinstance(value, str) and value.startswith("{")
    return quantities.resources(json.loads(str(value)) if is_json else value)


def _variables(value: object) -> dict[str, str]:
    if isinstance(value, Mapping):
        return {str(name): str(text) for name, text in value.items()}
    name, equals, text = str(value).partition("=")
    if not (equals and name) or "\0" in name + text:
        raise ValueError(f"{value!r} is not of the form NAME=value")
    return {name: text}


def _packages(value: object) -> list[str]:
    # A comma also joins the bounds of one requirement, as in `numpy>=1,<3`.
    found: list[str] = []
    for word in quantities.words(value):
        if found and (word[0] in "<>=!~" or found[-1].count("[") > found[-1].count("]")):
            found[-1] += f",{word}"
        else:
            found.append(word)
    return found


RESOURCES = [
    Flag("--cpus --num-cpus", "CPUs to reserve; thread pools follow it.", quantities.share, "N"),
    Flag("--gpus --num-gpus", "GPUs to reserve, or a fraction of one.", quantities.gpus, "N"),
    Flag("--memory", "Memory to reserve, such as 2GB.", quantities.size, "SIZE", "unit"),
    Flag("--resources", "Custom resources to reserve.", resources, "name=1", "list"),
]
ENVIRONMENT = [
    Flag(
        "--pip",
        "Packages to install for it, in a Ray runtime environment.",
        _packages,
        "PKG",
        "list",
    ),
    Flag("--env", "An environment variable to set for it.", _variables, "K=V"),
    Flag(
        "--files",
        "Files, folders or patterns to send where no disk is shared.",
        quantities.words,
        "PATH",
        "list",
    ),
]
NODE = Flag("--node", "The node to run on, by name or id.", str, "ID")
INPUTS = Flag(
    "-i --inputs --input",
    "Inputs that analysis cannot see, as in eval().",
    identifiers,
    "a,b",
    "list",
)
TIMEOUT = Flag(
    "--timeout", "Stop it after this long, such as 90 or 5m.", quantities.duration, "T", "unit"
)


def run_options_from(given: Mapping[str, Any]) -> "RunOptions":
    from ipyray.cells.request import RunOptions

    return RunOptions(**{f.name: given[f.name] for f in fields(RunOptions) if f.name in given})
