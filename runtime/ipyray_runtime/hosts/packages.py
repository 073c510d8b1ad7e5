"""The notebook's packages: which a host can get by their version, and which must be sent."""

import hashlib
import importlib.util
import json
import re
import sys
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.process_state import installed

LARGEST_SENT = 500 * 10**6
# These belong to one build of a package such as torch, and another build brings its own.
_PART_OF_A_BUILD = re.compile(r"(nvidia|cuda)-.*|.*triton.*")
_COMPILED = (".so", ".dylib", ".pyd")
_NOT_FOR_HOSTS = ("ipyray_lab/", "ipyray/widgets/static/")


@dataclass
class Package:
    name: str
    version: str
    distribution: metadata.Distribution

    @cached_property
    def origin(self) -> dict[str, Any]:
        """Empty for one from an index. conda records where its own builders had the source."""
        text = self.distribution.read_text("direct_url.json")
        from_conda = text and (self.distribution.read_text("INSTALLER") or "").strip() == "conda"
        return json.loads(text) if text and not from_conda else {}

    @property
    def is_sent(self) -> bool:
        return bool(self.origin) or self.name == "ipyray"

    @cached_property
    def state(self) -> str:
        """Changes when the host's copy must. A `+cpu` is left out, for the host's own build."""
        if not self.is_sent:
            return self.version.partition("+")[0]
        stamps = [(name, path.stat().st_size, path.stat().st_mtime) for name, path in self._files]
        return f"{self.version} {hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]}"

    @property
    def is_compiled(self) -> bool:
        return any(path.suffix in _COMPILED for _, path in self._files)

    @property
    def source_folder(self) -> Path | None:
        return (
            Path(unquote(urlsplit(self.origin["url"]).path)) if "dir_info" in self.origin else None
        )

    @property
    def source_url(self) -> str:
        vcs, url, inside = (self.origin.get(key) for key in ("vcs_info", "url", "subdirectory"))
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}" if vcs else url
        return f"{url}#subdirectory={inside}" if inside else str(url)

    def needs(self, extras: Iterable[str] = ()) -> list[Requirement]:
        listed = map(Requirement, self.distribution.requires or ())
        cases = [{"extra": extra} for extra in ("", *extras)]
        return [it for it in listed if not it.marker or any(map(it.marker.evaluate, cases))]

    def write_wheel(self, folder: Path) -> Path:
        """Of its files as they are here. Building one would need its tools, and the network."""
        if (size := sum(path.stat().st_size for _, path in self._files)) > LARGEST_SENT:
            raise IpyrayError(
                f"it has {size // 10**6} MB, and at most {LARGEST_SENT // 10**6} are sent"
            )
        stem = f"{self.name.replace('-', '_')}-{self.version.replace('-', '_')}"
        described = {
            "METADATA": self.distribution.read_text("METADATA") or "",
            "entry_points.txt": self.distribution.read_text("entry_points.txt") or "",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        path, record = folder / f"{stem}-py3-none-any.whl", f"{stem}.dist-info/RECORD"
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as wheel:
            for name, file in self._files:
                wheel.write(file, name)
            for name, text in described.items():
                wheel.writestr(f"{stem}.dist-info/{name}", text)
            names = (name.replace('"', '""') for name in (*wheel.namelist(), record))
            wheel.writestr(record, "".join(f'"{name}",,\n' for name in names))
        return path

    @cached_property
    def _files(self) -> list[tuple[str, Path]]:
        """Each one's name in a wheel, and its place here."""
        if self.origin.get("dir_info", {}).get("editable"):
            found = {
                Path(top, path.relative_to(place)).as_posix(): path
                for top, place in self._editable_parts()
                for path in (place, *place.rglob("*"))
            }
        else:
            own = self.distribution.files or ()
            found = {
                file.as_posix(): Path(file.locate())
                for file in own
                if file.parts[0] != ".." and not file.parts[0].endswith(".dist-info")
            }
        return sorted(
            (name, path)
            for name, path in found.items()
            if not re.search(r"(^|/)(__pycache__|\.git)/", name)
            if not name.startswith(_NOT_FOR_HOSTS) and path.is_file()
        )

    def _editable_parts(self) -> Iterator[tuple[str, Path]]:
        """Its top packages and modules. Some build tools name them, and others only a folder."""
        own_name = self.name.replace("-", "_")
        named = (self.distribution.read_text("top_level.txt") or "").split()
        folders = [
            Path(line)
            for file in self.distribution.files or ()
            if file.suffix == ".pth"
            for line in file.read_text().splitlines()
            if line.startswith("/") and Path(line).is_dir()
        ]
        for entry in (entry for folder in folders for entry in folder.iterdir()):
            is_code = entry.suffix == ".py" or (entry / "__init__.py").exists()
            if entry.stem in named or (not named and (is_code or own_name.startswith(entry.name))):
                yield entry.name, entry
        for name in () if folders else named or [own_name]:
            with suppress(ImportError, ValueError):
                if spec := importlib.util.find_spec(name):
                    yield from ((name, Path(it)) for it in spec.submodule_search_locations or ())
                    if spec.submodule_search_locations is None and spec.origin:
                        yield Path(spec.origin).name, Path(spec.origin)


def of_notebook() -> dict[str, Package]:
    importlib.invalidate_caches()
    installed.versions.cache_clear()
    found = {}
    for name, version in installed.versions().items():
        if distribution := next(filter(_is_installed, metadata.distributions(name=name)), None):
            found[name] = Package(name, version, distribution)
    for package in [it for it in found.values() if "+" in it.version and not it.is_sent]:
        for part in filter(_PART_OF_A_BUILD.fullmatch, needed_by(package, found)):
            found.pop(part)
    return found


def _is_installed(distribution: metadata.Distribution) -> bool:
    """An egg-info in a project's folder is only a build's leftover, whose name no index has."""
    in_place = Path(str(distribution.locate_file(""))).name.endswith("-packages")
    return in_place or distribution.read_text("RECORD") is not None


def needed_by(package: Package, packages: dict[str, Package]) -> set[str]:
    """Those of `packages` that it needs, directly or not."""
    seen: set[tuple[str, frozenset[str]]] = set()
    waiting = package.needs()
    while waiting:
        needed = waiting.pop()
        key = str(canonicalize_name(needed.name)), frozenset(needed.extras)
        if key not in seen and key[0] in packages:
            seen.add(key)
            waiting += packages[key[0]].needs(needed.extras)
    return {name for name, _ in seen}


def digest(packages: dict[str, Package]) -> str:
    states = sorted((name, package.state) for name, package in packages.items())
    return hashlib.sha256(repr(states).encode()).hexdigest()[:16]


def stamp() -> list[int]:
    """Changes when a package is installed or removed. It is cheap enough for every cell."""
    folders = (Path(entry) for entry in sys.path if entry.endswith("-packages"))
    return [folder.stat().st_mtime_ns for folder in folders if folder.exists()]
