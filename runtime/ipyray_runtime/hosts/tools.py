"""What a host needs before it can build an environment: uv, and the notebook's Python version."""

import gzip
import importlib.metadata
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.ssh.shell import Program, Shell

PYTHON = "{}.{}".format(*sys.version_info)
THIS_PLATFORM = f"{platform.system()}-{platform.machine()}"
_OLDEST_UV = (0, 9)
_DOWNLOAD_SECONDS = 600

_FIND_UV = """
for uv in "$1" "$(command -v uv)" "$HOME/.local/bin/uv" "$HOME/.cargo/bin/uv"; do
    echo "$("$uv" --version 2>/dev/null)|$uv"
done
"""
_RECEIVE_UV = (
    'gzip -dc > "$1.$$" && chmod +x "$1.$$" && mv "$1.$$" "$1" || { rm -f "$1.$$"; exit 1; }'
)
# A login without a terminal has a short PATH.
_FIND_PYTHON = """
for more in "$HOME"/.pyenv/versions/"$2".*/bin "$HOME"/*conda*/bin "$HOME"/miniforge3/bin \\
    /opt/conda/bin /opt/homebrew/bin /usr/local/bin; do PATH=$PATH:$more; done
look() { "$1" python find --no-cache --system --no-project "$2" 2>/dev/null; }
look "$@" && exit
said=$("$1" python install --no-cache --no-bin --color=never "$2" 2>&1) && look "$@" && exit
echo "none $(python3 -V 2>/dev/null)|$said"
"""


def send(program: Program, data: bytes, what: str, status: Callable[[str], None]) -> None:
    total = f"{len(data) / 1e6:.1f} MB"
    program.write(data, lambda done: status(f"sending {what}: {done / 1e6:.1f} of {total}"))


def find_uv(shell: Shell, folder: str, host_platform: str, status: Callable[[str], None]) -> str:
    """The host's own if it is new enough, and otherwise one that is sent from here."""
    ours = f"{folder}/uv-{host_platform}"
    for found in re.finditer(r"^uv (\d+)\.(\d+).*?\|(.*)", shell.script(_FIND_UV, ours), re.M):
        if (int(found[1]), int(found[2])) >= _OLDEST_UV:
            return found[3]
    status("getting uv")
    data = gzip.compress(_uv_for(host_platform), 1)
    with shell.start(["sh", "-c", _RECEIVE_UV, "sh", ours]) as program:
        send(program, data, "uv", status)
        program.finish()
    return ours


def find_python(shell: Shell, uv: str) -> str:
    """The host's own, or one that uv downloads."""
    found = shell.script(_FIND_PYTHON, uv, PYTHON, timeout=_DOWNLOAD_SECONDS).strip()
    if found.startswith("/"):
        return found
    has, _, said = found.removeprefix("none").partition("|")
    raise IpyrayError(
        f"{shell.name} has no Python {PYTHON}, which is this notebook's"
        f"{f' (it has {has.strip()})' if has.strip() else ''}, and uv could not download one. "
        f"Install it there, or name it with --python.\nuv said: {' '.join(said.split())[-400:]}"
    )


def run_uv(*words: str) -> None:
    """On this machine."""
    try:
        done = subprocess.run(
            [_own_uv(), "--color=never", *words],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_DOWNLOAD_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise IpyrayError(f"uv did not finish in {_DOWNLOAD_SECONDS} s") from None
    if done.returncode:
        raise IpyrayError(f"uv failed on this machine: {' '.join(done.stderr.split())[-400:]}")


def _own_uv() -> str:
    try:
        import uv

        return uv.find_uv_bin()
    except (ImportError, FileNotFoundError):
        raise IpyrayError("ipyray needs uv on this machine: run `%pip install uv`") from None


def _uv_for(host_platform: str) -> bytes:
    if host_platform == THIS_PLATFORM:
        return Path(_own_uv()).read_bytes()
    system, _, machine = host_platform.replace("arm64", "aarch64").partition("-")
    target = f"{machine}-{'apple-darwin' if system == 'Darwin' else 'unknown-linux-gnu'}"
    with tempfile.TemporaryDirectory() as folder:
        wanted = f"uv=={importlib.metadata.version('uv')}"
        place = [f"--target={folder}", f"--python={sys.executable}", f"--python-platform={target}"]
        run_uv("pip", "install", "--only-binary=:all:", *place, wanted)
        return Path(folder, "bin/uv").read_bytes()
