"""Brings ssh's questions to the user. An answer passes through a socket, and is never stored."""

import os
import selectors
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from ipyray_runtime import registry
from ipyray_runtime.errors import ErrorCode, IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.ssh.user import User

# Without a question. A second factor may wait a minute for a tap on a phone.
LOGIN_SECONDS = 90.0
_HELPER = """
import os, socket, sys
with socket.socket(socket.AF_UNIX) as user:
    user.connect(os.environ["IPYRAY_ASKPASS"])
    user.sendall(os.fsencode(os.environ.get("SSH_ASKPASS_PROMPT", "") + ":" + sys.argv[1]))
    user.shutdown(socket.SHUT_WR)
    sys.stdout.buffer.write(user.makefile("rb").read())
"""


def run_asking(command: Sequence[str], host: str, place: Path, log: Path, user: User) -> int:
    """Runs ssh, and those that it starts for jump hosts, until it has logged in or failed."""
    place.unlink(missing_ok=True)
    variables = {
        "SSH_ASKPASS": str(_helper()),
        "SSH_ASKPASS_REQUIRE": "force",
        "IPYRAY_ASKPASS": str(place),
        "IPYRAY_PYTHON": sys.executable,
    }
    with socket.socket(socket.AF_UNIX) as listener, log.open("ab") as output:
        listener.bind(str(place))
        listener.listen()
        process = subprocess.Popen(
            command,
            env={"DISPLAY": "none", **os.environ, **variables},  # OpenSSH before 8.4 needs one
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd="/",
            start_new_session=True,  # with no terminal to ask on
        )
        try:
            return _answer_questions(process, listener, host, user)
        except BaseException:
            # Killed, since ssh takes a helper's failure for an empty password, and tries that.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            raise


def _answer_questions(
    process: "subprocess.Popen[bytes]", listener: socket.socket, host: str, user: User
) -> int:
    asked: set[str] = set()
    deadline = time.monotonic() + LOGIN_SECONDS
    with selectors.DefaultSelector() as selector:
        selector.register(listener, selectors.EVENT_READ)
        while (status := process.poll()) is None:
            if selector.select(0.01):
                with listener.accept()[0] as helper, helper.makefile("rb") as received:
                    kind, _, question = received.read().decode(errors="replace").partition(":")
                    answer = _answer(kind, question, asked, host, user)
                    with suppress(BrokenPipeError):
                        helper.sendall(f"{answer}\n".encode())
                deadline = time.monotonic() + LOGIN_SECONDS
            elif time.monotonic() > deadline:
                late = IpyrayError(f"the login to {host} did not end in {LOGIN_SECONDS:.0f} s")
                raise late._with_code(ErrorCode.LINK_DOWN)
    return status


def _answer(kind: str, question: str, asked: set[str], host: str, user: User) -> str:
    if kind == "none":  # such as a request to touch a security key
        user.note(question)
        return ""
    secret = kind != "confirm" and "yes/no" not in question and "'yes'" not in question
    if secret and question in asked:  # A jump host's ssh does not get our options.
        problem = f"the answer to `{question.strip()}` was refused, on the way to {host}"
    elif (answer := user.ask(question, secret=secret)) is None:
        problem = (
            f"the login to {host} needs an answer, and there is nobody to ask. Start the cluster "
            f"from a notebook or a terminal, or log in with a key.\nssh asked: {question.strip()}"
        )
    else:
        asked.add(question)
        return answer if secret else answer.strip()
    raise IpyrayError(problem)._with_code(ErrorCode.LOGIN_REFUSED)


def _helper() -> Path:
    """Not in the temporary directory, where programs may not be allowed to run."""
    path = registry.home() / "askpass"
    source = '#!/bin/sh\nexec "$IPYRAY_PYTHON" -IS -c ' + shlex.quote(_HELPER) + ' "$@"\n'
    if not (os.access(path, os.X_OK) and path.read_text() == source):
        registry.write_private(path, source.encode())
        path.chmod(0o700)
    return path
