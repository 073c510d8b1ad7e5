"""Brings one environment on a host up to date, with uv. It needs only the standard library.

Its source is sent to a Python that has no ipyray yet, and `environment.py` calls `main`.
"""

import configparser
import fcntl
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

ENVIRONMENTS_KEPT = 3
STATE = "installed.json"
_FROM_PIP = {
    "index-url": "UV_DEFAULT_INDEX",
    "extra-index-url": "UV_INDEX",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
}


class InstallFailed(Exception):
    """The environment cannot run a cluster."""


class Installer:
    def __init__(self, request: dict[str, Any], status: Callable[[str], None]) -> None:
        self._request, self._status = request, status
        self._folder = Path(request["folder"])
        self._python = str(self._folder / "bin/python")
        self._cache = self._folder.parent / "cache"
        self._variables = {"UV_CACHE_DIR": str(self._cache), **_pip_settings(), **os.environ}
        self._missing: dict[str, str] = {}

    def run(self, sent: dict[str, bytes]) -> dict[str, str]:
        """Returns the packages that cannot be had, with the reasons."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self._folder / "lock").open("w") as lock:
            self._status("waiting for another install")
            fcntl.flock(lock, fcntl.LOCK_EX)
            file = self._folder / STATE
            state = json.loads(file.read_text()) if file.exists() else {}
            is_current = state.get("has") == self._request["wanted"] and Path(self._python).exists()
            if is_current and not self._request["again"]:
                return dict(state["missing"])  # A host that shares this home was quicker.
            self._install(state, sent)
        self._remove_old_environments()
        return self._missing

    def _install(self, state: dict[str, Any], sent: dict[str, bytes]) -> None:
        request = self._request
        wanted, changed = request["wanted"], request["changed"]
        # Should this be cut short, the next install repeats what is in doubt.
        self._save(
            {name: "" if name in changed else it for name, it in state.get("has", {}).items()}
        )
        self._make_environment()
        if removed := state.get("has", {}).keys() - wanted.keys():
            self._uv("pip", "uninstall", "--python", self._python, *removed)
        lines = dict(request["requirements"])
        for name in request["sent"]:
            lines[name] = f"{name} @ {self._keep(name, sent).as_uri()}"
        self._missing = dict(request["not_sent"])
        fresh = [name for name in changed if name in lines]
        self._status(f"installing {len(fresh)} packages")
        # Ray first and alone, so that a host with no index fails once, and not for each package.
        for names in ([it for it in fresh if it == "ray"], [it for it in fresh if it != "ray"]):
            self._try_all(names, lines, "--no-deps", *(f"--reinstall-package={it}" for it in sent))
            for name in self._missing.keys() & names & request["essential"].keys():
                self._substitute(name, request["essential"][name])
        if not request["layered_on"]:
            # The host's builds may need more than the notebook's do, as torch needs CUDA.
            never = {name: f"{name}; sys_platform == 'never'" for name in self._missing}
            (self._folder / "pins.txt").write_text("\n".join((lines | never).values()))
            self._try_all([it for it in lines if it not in never], lines, "--override=pins.txt")
        if problem := self._missing.get("ipyray"):
            raise InstallFailed(f"the install of ipyray failed: {problem}")
        self._save(wanted)

    def _make_environment(self) -> None:
        if not Path(self._python).exists():
            words = ["venv", "--allow-existing", "--no-project", "--python", sys.executable, "."]
            if problem := self._uv(*words):
                raise InstallFailed(f"uv could not make an environment: {problem}")
        lines = [f"import site; site.addsitedir({it!a})\n" for it in self._request["layered_on"]]
        (next(self._folder.glob("lib/*/site-packages")) / "layer.pth").write_text("".join(lines))

    def _keep(self, name: str, sent: dict[str, bytes]) -> Path:
        folder = self._folder / "sent" / name
        if name in sent:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            (folder / self._request["files"][name][0]).write_bytes(sent[name])
        return next(folder.iterdir())

    def _try_all(self, names: Sequence[str], lines: dict[str, str], *flags: str) -> None:
        """Halves the list until each package that fails stands alone."""
        if not names:
            return
        (self._folder / "wanted.txt").write_text("\n".join(lines[name] for name in names))
        problem = self._uv("pip", "install", "--python", self._python, "-r", "wanted.txt", *flags)
        if problem and len(names) == 1:
            self._missing[names[0]] = problem
        elif problem:
            self._try_all(names[: len(names) // 2], lines, *flags)
            self._try_all(names[len(names) // 2 :], lines, *flags)

    def _substitute(self, name: str, allowed: str) -> None:
        """ipyray can do with another version, of which the notebook warns when a cell uses it."""
        problem = self._missing[name]
        if self._uv("pip", "install", "--python", self._python, "--no-deps", allowed):
            raise InstallFailed(
                f"the install of {name}, which ipyray needs, failed. The host must reach a package "
                f"index, or --python must name an environment that has it.\nuv said: {problem}"
            )
        self._missing[name] = f"another version stands in. {problem}"

    def _uv(self, *words: str) -> str:
        """What it said, if it failed."""
        command, said = [self._request["uv"], "--color=never", *words], []
        with subprocess.Popen(
            command,
            cwd=self._folder,
            env=self._variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            try:
                for line in map(str.strip, process.stdout or ()):
                    if re.match(r"(Download|Build|Built|Resolved|Prepared|Installed)\w* ", line):
                        self._status(line)
                    elif not line.startswith("Using "):
                        said.append(line)
            except BaseException:
                process.kill()
                raise
        problem = " ".join(said)[-1500:] or f"uv ended with {process.returncode}"
        if full := re.search(r"No space left on device|Disk quota exceeded", problem):
            raise InstallFailed(f"{self._folder}: {full[0]}")
        return problem if process.returncode else ""

    def _save(self, has: dict[str, str]) -> None:
        draft = self._folder / "draft.json"
        draft.write_text(json.dumps({"has": has, "missing": self._missing}))
        draft.replace(self._folder / STATE)

    def _remove_old_environments(self) -> None:
        """Never one that a cluster runs in, on this host or on one that shares its home."""
        home = self._folder.parent.parent
        records = [
            *home.glob("clusters/*/cluster.json"),
            *home.glob("hosts/*/clusters/*/cluster.json"),
        ]
        in_use = {json.loads(record.read_text()).get("python") for record in records}
        locks = sorted(self._folder.parent.glob("*/lock"), key=lambda it: it.stat().st_mtime)
        unused = [it.parent for it in locks[:-ENVIRONMENTS_KEPT]]
        for folder in unused:
            if str(folder / "bin/python") not in in_use and folder != self._folder:
                shutil.rmtree(folder, ignore_errors=True)
                # The others have hard links to the cache's files, or copies.
                self._uv("cache", "clean", f"--cache-dir={self._cache}")


def _pip_settings() -> dict[str, str]:
    """A site's mirror or wheel folder is usually set for pip, whose settings uv does not read."""
    uv_files = [Path("~/.config/uv/uv.toml").expanduser(), Path("/etc/uv/uv.toml")]
    if any(map(Path.exists, uv_files)) or os.environ.keys() & {"UV_INDEX_URL", "UV_CONFIG_FILE"}:
        return {}
    files = ["/etc/xdg/pip/pip.conf", "/etc/pip.conf", "~/.pip/pip.conf", "~/.config/pip/pip.conf"]
    pip = configparser.RawConfigParser(strict=False)
    pip.read([Path(it).expanduser() for it in (*files, os.environ.get("PIP_CONFIG_FILE", ""))])

    def setting(key: str) -> str:
        in_files = pip.get("install", key, fallback=pip.get("global", key, fallback=""))
        return os.environ.get("PIP_" + key.upper().replace("-", "_"), in_files)

    found = {name: setting(key).split() for key, name in _FROM_PIP.items() if setting(key)}
    settings = {
        name: ("," if name == "UV_FIND_LINKS" else " ").join(it) for name, it in found.items()
    }
    if setting("no-index").lower() in ("1", "true", "yes", "on"):
        settings["UV_OFFLINE"] = "1"
    return settings


def main(request: dict[str, Any], serve: Callable[..., None], say: Callable[..., None]) -> None:
    sent = {name: sys.stdin.buffer.read(size) for name, (_, size) in request["files"].items()}
    installer = Installer(request, lambda text: say(status=text))
    serve(lambda: installer.run(sent), InstallFailed)
