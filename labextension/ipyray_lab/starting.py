"""Starts a cluster in the environment of a notebook's kernel, which may not be the server's."""

import asyncio
import contextlib
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from string import Template
from typing import Any

from ipyray_runtime import registry
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.registry.choices import Choice, ChoiceKeys
from ipyray_runtime.registry.processes import ProcessId

# Longer than the command's own deadlines, whose messages say more.
_DEADLINE_SECONDS = 300
_SSH_DEADLINE_SECONDS = 3600  # A first start downloads every package.
# What stands before the command's reason: its name, or its usage and the flag at fault.
_PREAMBLE = re.compile(r"\A(usage: .*?: error: (argument \S+: )?|ipyray: )", re.DOTALL)


def python_of(kernel: Any | None) -> tuple[list[str], dict[str, str]]:
    """A kernel's Python as a command, such as `conda run -n ml python`, and its variables."""
    if kernel is None:
        return [sys.executable], {}
    command: list[str] = kernel.format_kernel_cmd()
    for index, word in enumerate(command[:-1]):
        if word == "-m" and command[index + 1] in ("ipykernel", "ipykernel_launcher"):
            variables = kernel.kernel_spec.env.items()
            return command[:index], {
                k: Template(v).safe_substitute(os.environ) for k, v in variables
            }
    raise IpyrayError(
        f"the kernel {kernel.kernel_name} does not say which Python it runs: "
        "run %cluster start in the notebook instead"
    )


@contextlib.contextmanager
def for_notebook(keys: ChoiceKeys, name: str) -> Iterator[None]:
    """Around a start. The notebook's cells wait for the new cluster, and then use it."""
    if (record := registry.find(name)) and record.is_running():
        raise IpyrayError(
            f"a cluster named {name} is running already: connect to it, or give another name"
        )
    before = keys.read()
    keys.write(Choice(name, pending=True, starter=ProcessId.of(os.getpid())))
    try:
        yield
    except BaseException:
        keys.write(before and before._replace(starter=None))
        raise
    keys.write(Choice(name, pending=True))


async def start(kernel: Any | None, name: str, options: dict[str, int | str]) -> None:
    python, variables = python_of(kernel)
    flags = [f"--{flag}={value}" for flag, value in options.items()]
    command = [*python, "-m", "ipyray", "start", f"--name={registry.check_name(name)}", *flags]
    try:
        done = await asyncio.to_thread(
            subprocess.run,
            command,
            env=os.environ | variables | {"IPYRAY_HOME": str(registry.home())},
            cwd="/",  # `python -m` would import from a folder of the user's
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SSH_DEADLINE_SECONDS if "ssh" in options else _DEADLINE_SECONDS,
        )
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise IpyrayError(f"the cluster did not start: {error}") from None
    # Python gives this failure no exit code of its own.
    if "No module named ipyray" in done.stderr:
        raise IpyrayError(
            "ipyray is not installed in this notebook's kernel: run %pip install ipyray"
        )
    if done.returncode:
        reason = _PREAMBLE.sub("", done.stderr.strip())[-2000:]
        raise IpyrayError(reason or f"ipyray ended with code {done.returncode}")
