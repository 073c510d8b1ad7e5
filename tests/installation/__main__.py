"""Installs ipyray as the tutorial says, and follows the tutorial: `python -m tests.installation`.

The four runs cover each pair of source, installer and Python. Each makes a new environment outside
the checkout, with no Node on the path. They install what is committed, so commit first.
"""

import argparse
import os
import resource
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tests import manual
from tests.harness import ROOT

FRONT_ENDS = ("notebook>=7", "nbconvert", "playwright")


class Run(NamedTuple):
    source: str
    installer: str
    python: str
    front_ends: tuple[str, ...] = ()  # with these added, each front end is tried too


RUNS = [
    Run("wheel", "pip", "oldest", FRONT_ENDS),
    Run("wheel", "uv", "newest"),
    Run("git", "uv", "oldest"),
    Run("git", "pip", "newest", (*FRONT_ENDS, "ipykernel<7")),
]


def path_without_node(folder, python):
    """One folder of links to every program on the path but Node's, with this Python and uv."""
    folder.mkdir()
    (folder / "python3").symlink_to(Path(python).resolve())
    (folder / "uv").symlink_to(Path(sys.executable).with_name("uv"))
    for place in map(Path, os.get_exec_path()):
        for program in place.iterdir() if place.is_dir() else ():
            link = folder / program.name
            left_out = program.name.startswith(("node", "npm", "npx", "python", "pip", "jupyter"))
            if not left_out and not link.is_symlink():
                link.symlink_to(program.resolve())
    return folder


def build_wheel(folder):
    subprocess.run(["git", "clone", "--quiet", ROOT, folder / "clone"], check=True)
    build = "-m", "uv", "build", "--quiet", "--wheel", "--out-dir", folder
    subprocess.run([sys.executable, *build, folder / "clone"], check=True)


def requirement(source, wheels):
    if source == "git":
        # The pip that comes with Python 3.11 refuses a named requirement whose URL has no host.
        return f"ipyray[lab] @ git+{ROOT.as_uri().replace('://', '://localhost', 1)}"
    if not any(wheels.glob("*.whl")):
        build_wheel(wheels)
    return f"{next(wheels.glob('*.whl'))}[lab]"


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def install_and_try(run, folder, wheels, options):
    path = path_without_node(folder / "bin", getattr(options, run.python))
    environment = os.environ | {"PATH": str(path)}
    environment.pop("VIRTUAL_ENV", None)
    log = folder / "install.log"

    def in_bash(script, **more):
        subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, check=True, **more)

    def install(script):
        with log.open("w") as output:
            in_bash(script, stdout=output, stderr=output)

    def attempt(module):
        # The checkout's top folder has the tests, and none of ipyray's packages.
        line = f"PYTHONPATH={shlex.quote(str(ROOT))} {options.under} python -m {module}"
        in_bash(f"source .venv/bin/activate; {line}")

    with_pip, with_uv = manual.commands("tutorial.md")
    script = with_uv if run.installer == "uv" else with_pip
    assert script.count('".[lab]"') == 1
    script = script.replace('".[lab]"', shlex.quote(requirement(run.source, wheels)))
    began, cpu = time.monotonic(), cpu_seconds()
    install(script)
    seconds, cpu = time.monotonic() - began, cpu_seconds() - cpu
    (packages,) = folder.glob(".venv/lib/*/site-packages")
    names = [it.name.partition("-")[0] for it in packages.glob("*.dist-info")]
    assert "torch" not in names
    size = sum(it.lstat().st_size for it in (folder / ".venv").rglob("*") if it.is_file())
    print(
        f"From {run.source}, with {run.installer}, on {packages.parent.name}: {len(names)} packages"
        f" and {size / 1e6:.0f} MB, in {seconds:.0f} s ({cpu:.0f} s of CPU)",
        flush=True,
    )
    attempt("tests.installation.tutorial")
    if run.front_ends:
        install(shlex.join([".venv/bin/pip", "install", *run.front_ends]))
        attempt("tests.installation.first_use")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.installation", description=__doc__)
    parser.add_argument("--oldest", default=sys.executable, help="a Python 3.11")
    parser.add_argument("--newest", required=True, help="a Python 3.13")
    parser.add_argument("--under", default="", help="a command that wraps what follows an install")
    parser.add_argument("--wheel", help="one to try, in place of building one")
    numbers = range(1, len(RUNS) + 1)
    parser.add_argument("--only", type=int, nargs="+", choices=numbers, default=numbers)
    options = parser.parse_args()
    failed = []
    with tempfile.TemporaryDirectory() as wheels:
        if options.wheel:
            shutil.copy(options.wheel, wheels)
        for number in options.only:
            # Not in /tmp, which a test's host replaces with its own.
            folder = Path(tempfile.mkdtemp(prefix="ipyray-installation-", dir="/var/tmp"))
            try:
                install_and_try(RUNS[number - 1], folder, Path(wheels), options)
            except subprocess.CalledProcessError:
                print(f"Run {number} failed. Its environment and log are in {folder}.", flush=True)
                failed.append(number)
            else:
                shutil.rmtree(folder)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
