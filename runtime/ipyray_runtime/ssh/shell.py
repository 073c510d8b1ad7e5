"""Running a program on a machine, with its arguments as text and a deadline on every wait."""

import json
import os
import selectors
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from ipyray_runtime.errors import ErrorCode, IpyrayError
from ipyray_runtime.log import ignored, suppress
from ipyray_runtime.registry.launch import RemoteHost
from ipyray_runtime.ssh import failures

LOGIN_SCRIPT_SECONDS = 20.0
SILENCE_SECONDS = 60.0
_READY = "ipyray-is-ready"
# All that the user's login shell gets, so csh and fish read it as sh does. The program's words
# follow on stdin, once no login script can read them. `read` takes one line, so $N is a newline.
READER = (
    f'echo {_READY} >&2; echo {_READY}; N=$(echo; echo x); N=${{N%x}}; read -r L; eval "exec $L"'
)
_WITH_ENVIRONMENT = """
[ -x "$2" ] || { echo "the environment that ipyray built has gone: $2" >&2; exit 1; }
export IPYRAY_HOME="$1" PATH="${2%/*}:$PATH"; shift; exec "$@"
"""
_PIECE_BYTES = 256 * 1024


class Program:
    """One that has started. Leaving the `with` block closes its input, which tells it to end."""

    def __init__(self, shell: "Shell", words: Sequence[str]) -> None:
        self._shell = shell
        self._received = bytearray()
        self._ended = False
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            shell.reader_command(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            bufsize=0,
            start_new_session=True,  # An interrupt of the kernel is not for it.
        )
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        os.set_blocking(self._input.fileno(), False)
        shell.programs.add(self)
        try:
            self._await_the_shell()
            self.write(shlex.join(words).replace("\n", "'\"$N\"'").encode() + b"\n")
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._shell.programs.discard(self)
        self._input.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0.2)
        self.kill()
        self._process.wait()
        self._output.close()
        self._errors.close()

    def kill(self) -> None:
        """From any thread. On another machine, the program finds its input closed."""
        self._process.kill()

    def write(self, data: bytes, sent: Callable[[int], None] = lambda _: None) -> None:
        """If the program has ended, the next read says why."""
        done = 0
        with suppress(BrokenPipeError):
            while done < len(data) and not self._ended:
                if self._wait(SILENCE_SECONDS, writing=True):
                    done += self._input.write(data[done : done + _PIECE_BYTES]) or 0
                    sent(done)

    def read(self, size: int, timeout: float = SILENCE_SECONDS) -> bytes:
        while len(self._received) < size:
            self._receive(timeout)
        data, self._received = bytes(self._received[:size]), self._received[size:]
        return data

    def read_line(self, timeout: float = SILENCE_SECONDS) -> bytes:
        searched = 0
        while (end := self._received.find(b"\n", searched)) < 0:
            searched = len(self._received)
            self._receive(timeout)
        return self.read(end + 1)

    def finish(self, timeout: float = SILENCE_SECONDS) -> bytes:
        """Ends its input, and returns the rest of its output. Raises unless it succeeds."""
        self._input.close()
        while not self._ended:
            self._wait(timeout)
        if self._status():
            raise self._failure()
        return bytes(self._received)

    def result(
        self, status: Callable[[str], None] = lambda _: None, timeout: float = SILENCE_SECONDS
    ) -> Any:
        """Of a program that writes lines of JSON, as `hosts/serving.py` describes."""
        while True:
            line = self.read_line(timeout)
            message = json.loads(line) if line.startswith(b'{"ipyray": ') else {}
            if "result" in message:
                return message["result"]
            if "error" in message:
                error = failures.on_host(self._shell.name, message["error"])
                raise error._with_code(message.get("code", ""))
            if "status" in message:
                status(message["status"])

    def _await_the_shell(self) -> None:
        ready = f"{_READY}\n".encode()
        try:
            while ready not in self._received and not self._ended and len(self._received) < 2**20:
                self._wait(LOGIN_SCRIPT_SECONDS)
        except IpyrayError:
            ignored()
        printed, found, self._received = self._received.partition(ready)
        self._shell.printed = printed.decode(errors="replace").strip()
        if found:
            return
        if self._ended and self._shell.is_cut_off(self._status()):
            raise self._failure()
        said = f"{self._shell.printed}\n{self._said()}"
        raise self._shell.no_shell(said, ended=self._ended)

    def _receive(self, timeout: float) -> None:
        if self._ended:
            raise self._failure()
        self._wait(timeout)

    def _wait(self, timeout: float, *, writing: bool = False) -> bool:
        """Takes in what has arrived, and says whether there is room to write."""
        with selectors.DefaultSelector() as selector:
            selector.register(self._output, selectors.EVENT_READ)
            if writing:
                selector.register(self._input, selectors.EVENT_WRITE)
            ready = [key.fileobj for key, _ in selector.select(timeout)]
        if not ready:
            silent = IpyrayError(f"{self._shell.name} has not answered for {timeout:.0f} s")
            raise silent._with_code(ErrorCode.LINK_DOWN)
        if self._output in ready:
            data = self._output.read(_PIECE_BYTES) or b""
            self._received += data
            self._ended = not data
        return self._input in ready

    def _status(self) -> int:
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(10)
        return -1

    def _said(self) -> str:
        self._errors.seek(0)
        return self._errors.read().decode(errors="replace").rpartition(_READY)[2].strip()

    def _failure(self) -> IpyrayError:
        status, name = self._status(), self._shell.name
        if self._shell.is_cut_off(status):
            return IpyrayError(f"the ssh connection to {name} was lost")._with_code(
                ErrorCode.LINK_DOWN
            )
        return failures.on_host(name, self._said()[-2000:] or f"a program ended with {status}")


class Shell:
    """Runs programs on this machine. A `Login` runs them on another. Threads may share one."""

    def __init__(self, name: str = "this machine") -> None:
        self.name = name
        self.printed = ""  # by the login script, before the last program
        self.programs: set[Program] = set()

    def start(self, words: Sequence[str]) -> Program:
        return Program(self, words)

    def run(self, words: Sequence[str], data: bytes = b"", timeout: float = SILENCE_SECONDS) -> str:
        """Its output. `timeout` bounds each silence, and not the whole."""
        with self.start(words) as program:
            program.write(data)
            return program.finish(timeout).decode(errors="replace")

    def script(self, source: str, *arguments: str, timeout: float = SILENCE_SECONDS) -> str:
        return self.run(["sh", "-c", source, "sh", *arguments], timeout=timeout)

    def start_module(self, host: RemoteHost, module: str, *arguments: str) -> Program:
        """In the environment that ipyray built there."""
        python = [host.python, "-P", "-m", module, *arguments]
        return self.start(["sh", "-c", _WITH_ENVIRONMENT, "sh", host.home, *python])

    def request(
        self, host: RemoteHost, module: str, verb: str, given: Mapping[str, Any]
    ) -> Program:
        """`given` may hold a token, so it goes on stdin. The program's `result` is the answer."""
        program = self.start_module(host, module, verb)
        program.write(json.dumps(given).encode() + b"\n")
        return program

    def ask(self, host: RemoteHost, module: str, verb: str, /, **given: Any) -> Any:
        with self.request(host, module, verb, given) as program:
            return program.result()

    def abort(self) -> None:
        for program in self.programs.copy():
            program.kill()

    def reader_command(self) -> list[str]:
        return ["sh", "-c", READER]

    def is_cut_off(self, status: int) -> bool:
        return False

    def no_shell(self, said: str, *, ended: bool) -> IpyrayError:
        return failures.of_login_script(self.name, said, None if ended else LOGIN_SCRIPT_SECONDS)
