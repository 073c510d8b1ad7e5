"""Gives a host an environment like the notebook's, or ipyray on top of one that it has.

A host has one for each environment of the notebook's machine, and changes it as that changes.
"""

import functools
import getpass
import hashlib
import inspect
import json
import sys
import tempfile
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.hosts import existing, installer, packages, serving, tools
from ipyray_runtime.hosts.packages import Package
from ipyray_runtime.registry.launch import RemoteHost
from ipyray_runtime.ssh.shell import Shell
from ipyray_runtime.ssh.user import User

# The home is where platformdirs would put it. `cat` names a full disk, and `echo` does not.
_LOOK = f"""
set -e; umask 077; export LC_ALL=C
platform=$(uname -sm | tr ' ' -)
case $platform in
    Darwin-*) usual="$HOME/Library/Application Support" ;;
    *) usual=${{XDG_STATE_HOME:-$HOME/.local/state}} ;;
esac
home=${{IPYRAY_HOME:-$usual/ipyray}}
mkdir -p "$home/environments"; cd "$home"
trap 'rm -f trial.$$' EXIT; echo | cat > trial.$$
pwd; echo "$platform"
own=environments/$1-$platform
if [ -x "$own/bin/python" ]; then touch "$own/lock"; cat "$own/{installer.STATE}" || :; fi
"""
_LOAD = """
import json, sys
serving, installer = {}, {}
for source, module in zip(json.loads(sys.stdin.buffer.readline()), (serving, installer)):
    exec(source, module)
installer["main"](serving["read_request"](), serving["serve"], serving["say"])
"""


class Prepared(NamedTuple):
    host: RemoteHost
    missing: dict[str, str]  # the packages that cannot be had there, with the reasons
    difference: str  # of an existing environment, in words


def prepare(
    shell: Shell,
    name: str,
    own: dict[str, Package],
    user: User,
    python: str = "",
    *,
    again: bool = False,
) -> Prepared:
    """`name` is the host's, `own` the notebook's packages, and `python` an existing environment.

    With `again`, what could not be had before is tried again even if nothing else has changed.
    """

    def status(text: str) -> None:
        user.status(f"{shell.name}: {text}")

    status("looking at its environment")
    identity = repr((getpass.getuser(), sys.prefix, tools.PYTHON, python))
    key = hashlib.sha256(identity.encode()).hexdigest()[:10]
    home, platform, text = shell.script(_LOOK, key).split("\n", 2)
    folder, state = f"{home}/environments/{key}-{platform}", json.loads(text or "{}")
    base = existing.examine(shell, python, own) if python else None
    wanted = {it: own[it] for it in base.lacks} if base else own
    has, missing = state.get("has", {}), state.get("missing", {})
    states = {name: package.state for name, package in wanted.items()}
    if has != states or (again and missing):
        uv = tools.find_uv(shell, f"{home}/environments", platform, status)
        status(f"looking for Python {tools.PYTHON}")
        interpreter = base.python if base else tools.find_python(shell, uv)
        request = {
            "folder": folder,
            "uv": uv,
            "wanted": states,
            "changed": [it for it in states if states[it] != has.get(it) or it in missing],
            "again": again,
            "essential": _essential(own),
            "layered_on": base.folders if base else [],
        }
        missing = _install(shell, interpreter, request, wanted, platform, status)
    host = RemoteHost(name, home, f"{folder}/bin/python")
    return Prepared(host, missing, base.difference if base else "")


def notes(prepared: list[Prepared], own: dict[str, Package]) -> list[str]:
    """One for all that cannot be had, and one for each existing environment."""
    missing = {name: why for one in prepared for name, why in one.missing.items() if name in own}
    found = [one.difference for one in prepared if one.difference]
    if missing:
        hosts = ", ".join(one.host.name or "this machine" for one in prepared if one.missing)
        names = ", ".join(f"{name} {own[name].version}" for name in sorted(missing))
        reasons = [f"\n  {it}: {textwrap.shorten(missing[it], 200)}" for it in sorted(missing)[:3]]
        found.append(
            f"Not installed on {hosts}: {names}. Cells that do not use "
            f"{'it' if len(missing) == 1 else 'them'} work.{''.join(reasons)}"
        )
    return found


def _essential(own: dict[str, Package]) -> dict[str, str]:
    """What ipyray cannot run without, each with the requirement that another version must meet."""
    direct = {canonicalize_name(it.name): it.specifier for it in own["ipyray"].needs()}
    needed = packages.needed_by(own["ipyray"], own) - {"appnope"}  # which only a Mac needs
    return {name: f"{name}{direct.get(canonicalize_name(name), '')}" for name in needed}


def _install(
    shell: Shell,
    python: str,
    request: dict[str, Any],
    wanted: dict[str, Package],
    platform: str,
    status: Callable[[str], None],
) -> dict[str, str]:
    requirements: dict[str, str] = {}
    not_sent: dict[str, str] = {}
    sent: list[str] = []
    files: dict[str, tuple[str, bytes]] = {}
    for name, package in wanted.items():
        fits = not package.is_sent or platform == tools.THIS_PLATFORM or not package.is_compiled
        if not package.is_sent:
            requirements[name] = f"{name}=={package.state}"
        elif not (fits or package.source_folder):
            requirements[name] = f"{name} @ {package.source_url}"
        else:
            try:
                if name in request["changed"]:
                    status(f"packing {name}")
                    files[name] = _pack(package, as_built=fits)
                sent.append(name)
            except (IpyrayError, OSError) as error:
                not_sent[name] = str(error)
    request |= {"requirements": requirements, "sent": sent, "not_sent": not_sent}
    request["files"] = {name: (file, len(data)) for name, (file, data) in files.items()}
    with shell.start([python, "-I", "-c", _LOAD]) as program:
        program.write(f"{json.dumps(_sources())}\n{json.dumps(request)}\n".encode())
        for name, (_, data) in files.items():
            tools.send(program, data, name, status)
        return dict(program.result(status))


def _pack(package: Package, *, as_built: bool) -> tuple[str, bytes]:
    """Its files as a wheel, or else its source, for the host to compile."""
    with tempfile.TemporaryDirectory() as folder:
        if as_built:
            file = package.write_wheel(Path(folder))
        else:
            tools.run_uv("build", "--sdist", f"--out-dir={folder}", str(package.source_folder))
            file = next(Path(folder).glob("*.tar.gz"))
        return file.name, file.read_bytes()


@functools.cache
def _sources() -> list[str]:
    return [inspect.getsource(module) for module in (serving, installer)]
