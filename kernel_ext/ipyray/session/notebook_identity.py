"""Which notebook this kernel runs, as each front end gives that away."""

import os
import re
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

import psutil

from ipyray_runtime.log import suppress

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

_SESSION_NAME = "JPY_SESSION_NAME"
_UUID = r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"
# VS Code names a server's session NAME-<uuid>.ipynb, or NAME-jvsc-<uuid><uuid>.ipynb.
_VS_CODES_SUFFIX = re.compile(rf"-(jvsc-[0-9a-f-]+|{_UUID})(?=(\.ipynb)?$)")
_USER = re.compile(r" \(user (.+?)\)( \(\d+\))?$")
_RUNNERS = re.compile(r"papermill|(jupyter-)?nbconvert|jupyter-execute")
# How many of the following words are an option's, where one of them could end in .ipynb.
_VALUES = {"-p": 2, "--parameters": 2, "-r": 2, "--parameters_raw": 2, "--output": 1}


class NotebookIdentity:
    """Without `Ipyray.notebook`. It stays the same while the process lives, once it is known."""

    def __init__(self) -> None:
        self._first_directory = Path.cwd()
        self._given = ""  # by a variable, which `%reset` deletes
        self._launched: str | None = None

    def current(self, shell: "InteractiveShell | None") -> str:
        if shell is None:
            return for_this_user(str(self._first_directory))
        if self._launched is None:
            self._launched = _from_launch()
        self.look_at(shell)
        return for_this_user(self._given or self._launched or str(shell.starting_dir))

    def look_at(self, shell: "InteractiveShell") -> None:
        """VS Code sets a variable as the kernel starts; papermill's `--inject-paths` in a cell."""
        names = ["__vsc_ipynb_file__", *["PAPERMILL_INPUT_PATH"] * (self._launched == "")]
        for name in () if self._given else names:
            if isinstance(path := shell.user_ns.get(name), str) and path not in ("", "-"):
                self._given = _absolute(path, [shell.starting_dir])

    def first_released(self, shell: "InteractiveShell | None") -> str:
        """As ipyray 0.1.0 had it, which stored sweeps under it."""
        if shell is None:
            return str(self._first_directory)
        return os.environ.get(_SESSION_NAME) or str(shell.starting_dir)


def hub_user() -> str:
    return os.environ.get("JUPYTERHUB_USER", "")


def for_this_user(path: str) -> str:
    """On JupyterHub, everyone's files may have the same paths."""
    return f"{path} (user {user})" if (user := hub_user()) else path


def own_path(identity: str) -> Path | None:
    """The notebook file that an identity names, unless it is another user's of the hub."""
    found = _USER.search(identity)
    if found and found[1] != hub_user():
        return None
    path = Path(identity[: found.start()] if found else identity)
    return path if path.is_absolute() and path.suffix == ".ipynb" else None


def without_random_part(session_name: str) -> str:
    """A file that does have such a name keeps it."""
    stripped = _VS_CODES_SUFFIX.sub("", session_name)
    return session_name if os.path.exists(session_name) else stripped  # noqa: PTH110


def _from_launch() -> str:
    named = os.environ.get(_SESSION_NAME, "")
    with suppress(psutil.Error, ValueError):
        launcher = psutil.Process(int(os.environ.get("JPY_PARENT_PID") or os.getppid()))
        theirs = launcher.environ()
        # A notebook that runs another passes its own name on.
        if theirs.get(_SESSION_NAME) == named and "JPY_PARENT_PID" in theirs:
            named = ""
        if not named and (path := notebook_in(words := launcher.cmdline())):
            folders = [launcher.cwd()]
            if any(word.partition("=")[0] == "--cwd" for word in words):  # papermill has moved
                folders = [theirs.get("PWD", "/"), *folders, *map(str, Path(folders[0]).parents)]
            return _absolute(path, folders)
    return without_random_part(named)


def notebook_in(command: list[str]) -> str:
    """The notebook that papermill, nbconvert or `jupyter execute` runs, if that is certain."""
    programs = (Path(word).name for word in command[:6])
    start = next((at for at, name in enumerate(programs) if _RUNNERS.fullmatch(name)), None)
    if start is None:
        return ""
    notebooks, skip = [], 0
    for word in command[start + 1 :]:
        if not skip and (word == "-" or (word.endswith(".ipynb") and not word.startswith("-"))):
            notebooks.append(word)
        skip = skip - 1 if skip else _VALUES.get(word, 0)
    # papermill's second is its output. The others run all that they are given.
    certain = len(notebooks) == 1 or Path(command[start]).name == "papermill"
    return notebooks[0] if notebooks and certain and notebooks[0] != "-" else ""


def _absolute(path: str, folders: list[str]) -> str:
    """In the first of the folders that has it. VS Code may be on Windows, and papermill read S3."""
    if "://" in path or PureWindowsPath(path).is_absolute():
        return path
    places = [os.path.normpath(Path(folder, path)) for folder in folders]
    return next(filter(os.path.exists, places), places[0])
