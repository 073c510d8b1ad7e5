"""ipyray's own code, packed for nodes that have only Ray and the user's libraries.

It is sent even to nodes that have an ipyray, so that workers always match their gateway. The
libraries that it needs are a last resort: a node's own copy of one wins.
"""

import importlib.util
import shutil
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

_PACKAGES = ("ipyray_runtime", "ipyray")
# Ray brings protobuf, psutil and filelock. IPython is for display() and nested magics.
_NEEDS = (
    "cachetools",
    "cloudpickle",
    "humanfriendly",
    "ipython",
    "platformdirs",
    "threadpoolctl",
    "xxhash",
)
_UNWANTED = ("jedi", "psutil")  # IPython completes nothing on a worker
_SPARES = "ipyray_spares"
# A finder, since a cell's `sys.path` is the notebook's.
_FIND_SPARES = """
import importlib.machinery
import sys


class Spares:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return None if path else importlib.machinery.PathFinder.find_spec(name, __path__)


sys.meta_path.append(Spares)
"""


def gather(folder: Path) -> list[str]:
    """Copy the packages into `folder`, and return their paths, for Ray's `py_modules`."""
    shutil.rmtree(folder, ignore_errors=True)
    ignored = shutil.ignore_patterns("__pycache__", "static", "*.pyi", "*.proto")
    for package in _PACKAGES:
        spec = importlib.util.find_spec(package)
        assert spec and spec.origin
        shutil.copytree(Path(spec.origin).parent, folder / package, ignore=ignored)
    with (folder / "ipyray_runtime" / "__init__.py").open("a") as start:
        start.write(f"\nimport {_SPARES}\n")
    spares = folder / _SPARES
    spares.mkdir()
    (spares / "__init__.py").write_text(_FIND_SPARES)
    for distribution in _with_requirements(_NEEDS):
        for file in distribution.files or ():
            top = file.parts[0]
            if top != ".." and not top.endswith("-info") and file.suffix not in (".pyc", ".pyi"):
                (spares / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file.locate(), spares / file)
    return [str(folder / package) for package in (*_PACKAGES, _SPARES)]


def _with_requirements(names: Iterable[str]) -> list[metadata.Distribution]:
    found: dict[str, metadata.Distribution] = {}
    waiting = list(names)
    while waiting:
        name = canonicalize_name(waiting.pop())
        if name not in found and name not in _UNWANTED:
            found[name] = metadata.distribution(name)
            required = map(Requirement, found[name].requires or ())
            waiting += [
                r.name for r in required if not r.marker or r.marker.evaluate({"extra": ""})
            ]
    return list(found.values())
