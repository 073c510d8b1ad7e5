"""One ssh connection to each host, which every program there and the tunnel share.

It is an OpenSSH control master, so it outlives the kernel, and any process that knows its folder
can use it.
"""

import contextlib
import fcntl
import functools
import hashlib
import re
import shlex
import shutil
import socket
import subprocess
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path
from typing import TypeVar

from ipyray_runtime.errors import ErrorCode, IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.registry import sharing
from ipyray_runtime.ssh import askpass, failures
from ipyray_runtime.ssh.shell import READER, Shell
from ipyray_runtime.ssh.user import NOBODY, User

Item = TypeVar("Item")
Result = TypeVar("Result")

# What a user's configuration may hold for a terminal's sake.
_PLAIN = ("RemoteCommand=none", "RequestTTY=no", "ClearAllForwardings=yes", "ForwardX11=no")
_MASTER = (
    "ControlMaster=yes",
    "ControlPersist=12h",  # unused; for one that nothing is left to close
    "ConnectTimeout=10",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
    "NumberOfPasswordPrompts=1",
    "LogLevel=INFO",
)
# Should the master have gone, ssh would log in anew, but for a proxy that fails.
_SESSION = ("ControlMaster=no", "ProxyCommand=false", "PermitLocalCommand=no")


def _options(*settings: str) -> list[str]:
    return [word for setting in settings for word in ("-o", setting)]


def listens(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        return probe.connect_ex(str(path)) == 0


class Login(Shell):
    def __init__(self, name: str, folder: Path) -> None:
        super().__init__(name)
        # ssh has no HOST:PORT, which people type all the same.
        self._destination = f"ssh://{name}" if re.fullmatch(r"[^:]+:\d+", name) else name
        # Our master's socket, or a link to that of the user's own shared connection.
        self._control = folder / hashlib.sha256(name.encode()).hexdigest()[:12]
        self._log = self._control.with_suffix(".log")
        self._hung = 0.0  # when the socket was made of a shared connection that has gone silent

    def is_open(self) -> bool:
        """Takes up the user's shared connection, if there is one. It never logs in."""
        if listens(self._control):
            return True
        shared = self._users_control
        if not (shared and listens(shared) and shared.stat().st_mtime != self._hung):
            return False
        self._control.unlink(missing_ok=True)
        with suppress(FileExistsError):
            self._control.symlink_to(shared)
        return True

    def open(self, user: User = NOBODY) -> None:
        """Makes one attempt at most."""
        with self._control.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if self.is_open():
                return
            user.status(f"logging in to {self.name}")
            self._control.unlink(missing_ok=True)
            self._log.unlink(missing_ok=True)
            settings = (*_PLAIN, *_MASTER, *(() if user.is_present else ("BatchMode=yes",)))
            command = ["ssh", "-fN", "-S", str(self._control), *_options(*settings)]
            command += ["-E", str(self._log), "--", self._destination]
            place = self._control.with_suffix(".ask")
            status = askpass.run_asking(command, self.name, place, self._log, user)
            # With StrictHostKeyChecking=no, ssh goes on after a changed key.
            if status or "IDENTIFICATION HAS CHANGED" in self.said():
                self.close()
                raise failures.of_login(self.name, self.said())

    def said(self) -> str:
        return self._log.read_text(errors="replace") if self._log.exists() else ""

    def forward(self, place: Path, target: str) -> None:
        """From a Unix socket here, to a socket's path or a HOST:PORT as the host sees it."""
        self.end_forward(place, target)
        if (done := self._steer("forward", "-L", f"{place}:{target}")).returncode:
            problem = f"ssh made no tunnel to {self.name}: {done.stderr.strip()}"
            raise IpyrayError(problem)._with_code(ErrorCode.LINK_DOWN)

    def end_forward(self, place: Path, target: str) -> None:
        if place.exists():
            self._steer("cancel", "-L", f"{place}:{target}")
            place.unlink(missing_ok=True)

    def close(self, *, hung: bool = False) -> None:
        """The user's own shared connection goes on."""
        self.abort()
        if not self._control.is_symlink():
            self._steer("exit")
        elif hung and self._control.exists():
            self._hung = self._control.stat().st_mtime
        self._control.unlink(missing_ok=True)

    def reader_command(self) -> list[str]:
        ssh = ["ssh", "-S", str(self._control), *_options(*_PLAIN, *_SESSION)]
        return [*ssh, "--", self._destination, f"sh -c {shlex.quote(READER)}"]

    def is_cut_off(self, status: int) -> bool:
        return status == 255 or status < 0

    def no_shell(self, said: str, *, ended: bool) -> IpyrayError:
        error = super().no_shell(said, ended=ended)
        if self._control.is_symlink() and not (ended or said.strip()):
            hint = "Or your shared ssh connection to it has hung, which `ssh -O exit` ends."
            return IpyrayError(f"{error}\n{hint}")._with_code(ErrorCode.LINK_DOWN)
        return error

    def _steer(self, order: str, *more: str) -> "subprocess.CompletedProcess[str]":
        # With the user's configuration, ssh would also ask for the forwardings in that.
        return _ssh("-F", "/dev/null", "-S", str(self._control), "-O", order, *more, "host")

    @functools.cached_property
    def _users_control(self) -> Path | None:
        settings = _ssh("-G", "--", self._destination).stdout
        found = re.search(r"^controlpath (.+)", settings, re.M)
        return Path(found[1]) if found else None


def _ssh(*words: str) -> "subprocess.CompletedProcess[str]":
    command = ["ssh", *words]
    try:
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=20
        )
    except FileNotFoundError:
        raise IpyrayError("there is no `ssh` on this machine: install OpenSSH's client") from None
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 255, "", "it did not answer")


class Logins:
    """Those of one cluster. Its record's `scratch` names their folder."""

    def __init__(self, folder: str = "") -> None:
        self.folder = Path(folder or sharing.new_socket_folder())
        self._shells: dict[str, Shell] = {}

    def __getitem__(self, host: str) -> Shell:
        """It may not be open. An empty name is this machine."""
        if host not in self._shells:
            self.folder.mkdir(mode=0o700, exist_ok=True)  # A reboot removes it.
            self.folder.chmod(0o700)  # which fails if another user has made it since
            self._shells[host] = Login(host, self.folder) if host else Shell()
        return self._shells[host]

    def open(self, host: str, user: User = NOBODY) -> Shell:
        if isinstance(shell := self[host], Login):
            shell.open(user)
        return shell

    def on_each(self, items: Iterable[Item], work: Callable[[Item], Result]) -> list[Result]:
        """At once. The first failure, or an interrupt, ends the others."""
        with ThreadPoolExecutor(32, "ipyray-host") as pool:
            futures = [pool.submit(work, item) for item in items]
            try:
                for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                    future.result()
            except BaseException:
                pool.shutdown(wait=False, cancel_futures=True)
                while wait([it for it in futures if not it.cancelled()], 0.05).not_done:
                    self.abort()
                raise
        return [future.result() for future in futures]

    def abort(self) -> None:
        """Ends the programs that this process runs through them."""
        for shell in list(self._shells.values()):
            shell.abort()

    def close_one(self, host: str) -> None:
        if isinstance(shell := self[host], Login):
            shell.close()

    def close(self) -> None:
        self.abort()
        for host in self._shells:
            self.close_one(host)
        shutil.rmtree(self.folder, ignore_errors=True)


@contextlib.contextmanager
def logged_in(host: str, user: User = NOBODY) -> Iterator[Shell]:
    """For a visit to a host on which no cluster runs."""
    with contextlib.closing(Logins()) as logins:
        yield logins.open(host, user)
