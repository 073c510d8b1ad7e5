"""`--python`: an environment that a host has. ipyray never changes it, and installs beside it."""

import json
import re
from typing import NamedTuple

from packaging.utils import canonicalize_name

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.hosts import packages, tools
from ipyray_runtime.hosts.packages import Package
from ipyray_runtime.ssh.shell import Shell

_NAMES_SHOWN = 8
_RUN = """
case $1 in "~/"*) python=$HOME/${1#??} ;; -*) python=./$1 ;; *) python=$1 ;; esac
if [ -d "$python" ]; then python=$python/bin/python; fi
command -v "$python" > /dev/null || exit 0
exec "$python" -c "$2"
"""
# Any Python must get as far as saying its version.
_DESCRIBE = """
import json, sys
found = {"version": "%d.%d" % sys.version_info[:2], "python": sys.executable, "packages": []}
if sys.version_info >= (3, 8):
    from importlib import metadata
    sys.path[:] = filter(None, sys.path)
    found["folders"] = [it for it in sys.path if it.endswith("-packages")]
    found["packages"] = [(it.metadata["Name"], it.version) for it in metadata.distributions()]
print("described " + json.dumps(found))
"""


class Existing(NamedTuple):
    python: str
    folders: list[str]
    lacks: list[str]  # of what ipyray needs
    difference: str


def examine(shell: Shell, python: str, own: dict[str, Package]) -> Existing:
    place = f"{python} on {shell.name}"
    said = re.search(r"^described (.*)", shell.script(_RUN, python, _DESCRIBE), re.M)
    if not said:
        raise IpyrayError(f"--python: there is no Python at {place}")
    found = json.loads(said[1])
    if found["version"] != tools.PYTHON:
        raise IpyrayError(
            f"--python: {place} is Python {found['version']}, and this notebook has "
            f"{tools.PYTHON}. Values and functions travel only within one minor version."
        )
    has = {str(canonicalize_name(name)): it for name, it in reversed(found["packages"]) if name}
    unfit = {
        name
        for needed in own["ipyray"].needs()
        if (name := str(canonicalize_name(needed.name))) in has and name in own
        if not needed.specifier.contains(has[name], prereleases=True)
    }
    lacks = sorted({"ipyray"} | unfit | (packages.needed_by(own["ipyray"], own) - has.keys()))
    others = {name: it for name, it in own.items() if name not in lacks}
    parts = {
        "Other versions": [
            f"{name} {has[name]} ({it.version} here)"
            for name, it in others.items()
            if name in has and has[name].partition("+")[0] != it.version.partition("+")[0]
        ],
        "Only in this notebook": [name for name in others if name not in has],
        "Added beside it, for ipyray": [name for name in lacks if name != "ipyray"],
    }
    listed = "".join(f"\n  {title}: {_some(names)}" for title, names in parts.items() if names)
    verdict = f"differs from this notebook's environment.{listed}"
    difference = f"{place} {verdict if listed else 'has the packages of this notebook.'}"
    return Existing(found["python"], found["folders"], lacks, difference)


def _some(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(sorted(names)[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
