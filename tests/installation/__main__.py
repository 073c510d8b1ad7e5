"""Installs ipyray as a new user would, and tries it: `python -m tests.installation`.

Once from a built wheel, and once from this repository's git URL, so commit first. Each goes into a
new environment outside the checkout, with no Node on the path.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
FRONT_ENDS = ("notebook>=7", "nbconvert", "playwright")


def path_without_node(folder):
    """One folder of links to every program on the path but Node's."""
    folder.mkdir()
    for place in map(Path, os.get_exec_path()):
        for program in place.iterdir() if place.is_dir() else ():
            link = folder / program.name
            if program.name not in ("node", "nodejs", "npm", "npx") and not link.is_symlink():
                link.symlink_to(program.resolve())
    return folder


def install_and_try(source, folder, options, extras=()):
    subprocess.run([options.python, "-m", "venv", folder / "env"], check=True)
    python = folder / "env/bin/python"
    path = f"{python.parent}{os.pathsep}{path_without_node(folder / 'bin')}"

    def run(*words, **variables):
        subprocess.run(words, check=True, cwd=folder, env=os.environ | {"PATH": path} | variables)

    pip = python, "-m", "pip", "--quiet", "--disable-pip-version-check"
    if source == "wheel":
        run("git", "clone", "--quiet", ROOT, "clone")
        run(*pip, "wheel", "--no-deps", "./clone")
        requirement = f"{next(folder.glob('ipyray-*.whl'))}[lab]"
    else:
        # The pip that comes with Python 3.11 refuses a named requirement whose URL has no host.
        requirement = f"ipyray[lab] @ git+{ROOT.as_uri().replace('://', '://localhost', 1)}"
    run(*pip, "install", requirement, *FRONT_ENDS, *extras)
    print(f"From a {source}:", flush=True)
    # The checkout's top folder has the tests, and none of ipyray's packages.
    first_use = python, "-m", "tests.installation.first_use"
    run(*shlex.split(options.under), *first_use, PYTHONPATH=str(ROOT))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.installation", description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="makes the environments")
    parser.add_argument("--under", default="", help="a command that wraps what follows an install")
    parser.add_argument("--only", choices=("wheel", "git"))
    options = parser.parse_args()
    for source, extras in (("wheel", ()), ("git URL", ("ipykernel<7",))):
        if source.startswith(options.only or ""):
            with tempfile.TemporaryDirectory() as folder:
                install_and_try(source, Path(folder), options, extras)


if __name__ == "__main__":
    main()
