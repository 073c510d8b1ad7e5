"""`ipyray doctor`: checks this machine for what goes wrong before any cell runs."""

import json
import os
import platform
import resource
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import uuid
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Literal, NamedTuple

import psutil
from jupyter_core.paths import jupyter_config_path, jupyter_path
from packaging.requirements import Requirement

from ipyray.cli import cuda
from ipyray_runtime import registry
from ipyray_runtime.client.gateway import Client
from ipyray_runtime.client.presence import Presence, hello
from ipyray_runtime.errors import ClusterLost, IpyrayError
from ipyray_runtime.explain.phrases import size
from ipyray_runtime.registry import limits, sharing
from ipyray_runtime.registry.node_memory import STORE_SHARE
from ipyray_runtime.registry.processes import processes_of
from ipyray_runtime.ssh.login import Logins

ENOUGH_FILES = 4096
ENOUGH_PROCESSES = 4096
ENOUGH_DISK = 2 * 10**9
_SHOWN_VERSIONS = ("ipyray", "ray", "ipykernel", "ipython", "optuna", "grpcio")


class Finding(NamedTuple):
    level: Literal["ok", "note", "problem"]
    topic: str
    text: str
    fix: str = ""


def examine() -> list[Finding]:
    checks = (_versions, _probes, _limits, _shared_memory, _home, _gpus, _stacks, _clusters, _panel)
    return [finding for check in checks for finding in check()]


def _installed(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _versions() -> Iterator[Finding]:
    found = [f"{name} {_installed(name) or 'missing'}" for name in _SHOWN_VERSIONS]
    yield Finding("ok", "versions", ", ".join([f"Python {platform.python_version()}", *found]))
    for needed in map(Requirement, metadata.requires("ipyray") or []):
        if needed.marker and not needed.marker.evaluate({"extra": ""}):
            continue
        version = _installed(needed.name)
        if version is None or not needed.specifier.contains(version, prereleases=True):
            text = f"ipyray needs {needed.name}{needed.specifier}, and finds {version or 'none'}"
            yield Finding("problem", "versions", text, f"pip install '{needed}'")


def _probes() -> Iterator[Finding]:
    program = [sys.executable, "-P", "-m", "ipyray_runtime.engine.private_support"]
    done = subprocess.run(program, capture_output=True, text=True, timeout=120)
    for evidence in done.stdout.splitlines():
        yield Finding("note", "probes", f"Ray {_installed('ray')} cannot tell {evidence}")


def _limits() -> Iterator[Finding]:
    yield Finding("ok", "CPUs", f"{limits.cpus()} of this machine's {os.cpu_count()} may be used")
    kinds = (
        ("open files", resource.RLIMIT_NOFILE, ENOUGH_FILES, "-n"),
        ("processes", resource.RLIMIT_NPROC, ENOUGH_PROCESSES, "-u"),
    )
    for topic, kind, enough, flag in kinds:
        soft, hard = resource.getrlimit(kind)
        if soft == resource.RLIM_INFINITY:
            yield Finding("ok", topic, "no limit")
        elif soft >= enough:
            yield Finding("ok", topic, f"the limit is {soft}")
        elif hard == resource.RLIM_INFINITY or hard >= enough:
            fix = f"run `ulimit {flag} {enough}` before Jupyter"
            yield Finding("note", topic, f"the limit is {soft}, which many workers can reach", fix)
        else:
            fix = f"have the hard limit raised to {enough} or more"
            yield Finding("problem", topic, f"the limit is {soft}, and cannot pass {hard}", fix)


def _shared_memory() -> Iterator[Finding]:
    memory = limits.memory()
    text = f"{size(memory.available)} of {size(memory.total)} is free"
    if memory.available < 0.1 * memory.total:
        yield Finding("problem", "memory", text, "free some: Ray kills workers at 95% use")
    else:
        yield Finding("ok", "memory", text)
    if (free := limits.free_shared_memory()) is None:
        return
    wanted = STORE_SHARE * memory.available
    if free >= wanted:
        yield Finding("ok", "shared memory", f"{size(free)} is free in /dev/shm")
    else:
        text = f"only {size(free)} is free in /dev/shm; a larger object store is on disk, and slow"
        fix = f"give the container --shm-size {wanted / 2**30 + 1:.0f}g, or lower --object-store"
        yield Finding("note", "shared memory", text, fix)


def _home() -> Iterator[Finding]:
    home = registry.home()
    existing = next(folder for folder in (home, *home.parents) if folder.exists())
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        text = f"{home} cannot be written: {error.strerror}"
        yield Finding("problem", "state", text, "set IPYRAY_HOME to a folder of yours")
        return
    free = shutil.disk_usage(existing).free
    if free < ENOUGH_DISK:
        fix = "free some, or set IPYRAY_HOME: spilled values and sweeps go there"
        yield Finding("problem", "state", f"{home} has only {size(free)} free", fix)
    else:
        yield Finding("ok", "state", f"{home} has {size(free)} free")
    if sharing.is_shared(home):
        yield Finding("ok", "state", "other hosts share it, so values spill to a local disk")


def _gpus() -> Iterator[Finding]:
    level, text, fix = cuda.compare(cuda.driver_version(), cuda.torch_build())
    yield Finding(level, "GPUs", text, fix)


def _stacks() -> Iterator[Finding]:
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    restricted = scope.exists() and int(scope.read_text()) > 1
    if not (shutil.which("py-spy", path=sysconfig.get_path("scripts")) or shutil.which("py-spy")):
        yield Finding("note", "live stacks", "py-spy is missing", "pip install py-spy")
    elif os.geteuid() and (restricted or not psutil.LINUX):
        text = "py-spy may not read other processes here, so %why cannot show a live stack"
        yield Finding("note", "live stacks", text)
    else:
        yield Finding("ok", "live stacks", "py-spy is installed")


def _clusters() -> Iterator[Finding]:
    folders = sorted((registry.host_folder() / "clusters").glob("*"))
    if not folders:
        yield Finding("ok", "clusters", "none is running")
    for folder in folders:
        try:
            cluster = registry.read(folder)
        except (IpyrayError, OSError, ValueError, KeyError, TypeError) as error:
            yield Finding("problem", "clusters", f"{folder} cannot be read: {error}")
            continue
        if cluster:
            yield _cluster(cluster)
            yield from _hosts(cluster)


def _cluster(cluster: registry.ClusterRecord) -> Finding:
    name, stop = f"`{cluster.name}`", f"ipyray stop --name {cluster.name}"
    if cluster.launch:
        return _as_a_notebook_finds(cluster, f"{name} is running on {cluster.launch.place}")
    if cluster.kind == "remote":
        return Finding("ok", "clusters", f"{name} is a gateway elsewhere")
    if not cluster.is_running():
        text = f"{name} is stale: it has died, and left {len(processes_of(cluster.id))} processes"
        return Finding("problem", "clusters", text, f"{stop} clears it away")
    if any(one and one.is_frozen() for one in (cluster.supervisor, cluster.gateway, cluster.gcs)):
        return Finding("problem", "clusters", f"{name} is frozen", f"ipyray why, then {stop}")
    if cluster.kind == "node":
        return Finding("ok", "clusters", f"this machine is a node of {name}")
    return _as_a_notebook_finds(cluster, f"{name} is running")


def _as_a_notebook_finds(cluster: registry.ClusterRecord, all_is_well: str) -> Finding:
    """One that an older ipyray started runs well, and refuses every kernel."""
    try:
        with Client(cluster) as client:
            Presence(client, hello(uuid.uuid4().hex)).close()
    except IpyrayError as error:
        restart = "stop" if cluster.kind == "attached" else "restart"
        fix = "ipyray why" if isinstance(error, ClusterLost) else f"ipyray {restart} {cluster.name}"
        return Finding("problem", "clusters", f"`{cluster.name}`: {error}", fix)
    return Finding("ok", "clusters", all_is_well)


def _hosts(cluster: registry.ClusterRecord) -> Iterator[Finding]:
    """Through the logins that are open."""
    for host in cluster.launch.hosts if cluster.launch else ():
        shell = Logins(cluster.scratch)[host.name]
        try:
            with shell.start_module(host, __name__) as program:
                found = [Finding(*it) for it in json.loads(program.finish().splitlines()[-1])]
        except IpyrayError as error:
            found = [Finding("note", "checks", f"not made: {error}")]
        yield from (it._replace(text=f"on {shell.name}: {it.text}") for it in found)


def _panel() -> Iterator[Finding]:
    lab = _installed("jupyterlab")
    if lab is None:
        text = "JupyterLab is not in this environment; widgets work without the panel"
        yield Finding("note", "panel", text, "install ipyray where the Jupyter server runs too")
        return
    front_end = any(
        list(Path(folder).glob("ipyray*/package.json")) for folder in jupyter_path("labextensions")
    )
    if int(lab.partition(".")[0]) < 4:
        yield Finding(
            "problem", "panel", f"it needs JupyterLab 4, not {lab}", "pip install -U jupyterlab"
        )
    elif not front_end:
        fix = "install ipyray again, from its checkout, git URL or wheel"
        yield Finding("problem", "panel", "its JupyterLab extension is not installed", fix)
    elif not _server_extension_enabled():
        fix = "jupyter server extension enable ipyray_lab"
        yield Finding("problem", "panel", "its server extension is not enabled", fix)
    else:
        yield Finding("ok", "panel", f"installed and enabled, with JupyterLab {lab}")


def _server_extension_enabled() -> bool:
    from jupyter_server.extension.config import ExtensionConfigManager

    manager = ExtensionConfigManager(read_config_path=jupyter_config_path())
    enabled = manager.get_jpserver_extensions()  # type: ignore[no-untyped-call]
    return bool(enabled.get("ipyray_lab"))


if __name__ == "__main__":  # on a host, for the notebook's machine
    print(json.dumps([*_limits(), *_shared_memory(), *_home(), *_stacks(), *_gpus()]))
