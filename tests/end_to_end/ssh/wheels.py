"""Packages for machines with no network: a folder of wheels, and a small Python for a kernel.

Both are made from what is installed here. The wheels are kept between runs.
"""

import os
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

from filelock import FileLock
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

# Not in /tmp, of which each host has its own.
CACHE = Path("/var/tmp", f"ipyray-test-packages-{sys.implementation.cache_tag}")
# ipyray, its installers, and what the quickstart imports.
KERNEL_PACKAGES = ("ipyray", "uv", "pip", "matplotlib", "scikit-learn", "tqdm")
_UNCHECKED = (1).to_bytes(4, "little")  # bytecode that is used whatever its source's date


def with_requirements(names):
    found, waiting, seen = {}, [(name, "") for name in names], set()
    while waiting:
        name, extra = wanted = waiting.pop()
        if wanted not in seen:
            seen.add(wanted)
            distribution = found[canonicalize_name(name)] = metadata.distribution(name)
            for needed in map(Requirement, distribution.requires or ()):
                if not needed.marker or needed.marker.evaluate({"extra": extra}):
                    waiting += [(needed.name, one) for one in ("", *needed.extras)]
    return found


def wheel_folder(names=KERNEL_PACKAGES):
    """It never holds ipyray, which the laptop must send."""
    folder = CACHE / "wheels"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / "lock"):
        for name, distribution in with_requirements(names).items():
            if name != "ipyray":
                _repack(name, distribution, folder)
    return folder


def _repack(name, distribution, folder):
    stem = f"{name.replace('-', '_')}-{distribution.version}"
    tags = [
        line[5:] for line in distribution.read_text("WHEEL").splitlines() if line[:5] == "Tag: "
    ]
    path = folder / f"{stem}-{tags[-1].strip()}.whl"
    if path.exists():
        return
    generated = {entry.name for entry in distribution.entry_points}
    draft = path.with_suffix(".draft")
    with zipfile.ZipFile(draft, "w", strict_timestamps=False) as wheel:
        for file in distribution.files:
            source = Path(file.locate())
            if not source.exists() or file.name in ("INSTALLER", "REQUESTED", "direct_url.json"):
                continue
            if file.parts[0] == "..":
                if source.parent.name == "bin" and file.name not in generated and name != "pip":
                    wheel.write(source, f"{stem}.data/scripts/{file.name}")
            elif file.suffix == ".pyc":  # so that no host spends its first start compiling
                code = source.read_bytes()
                wheel.writestr(str(file), code[:4] + _UNCHECKED + code[8:])
            elif file.name == "RECORD" and len(file.parts) == 2:
                record = str(file)
            else:
                wheel.write(source, str(file))
        wheel.writestr(record, "".join(f'"{it}",,\n' for it in [*wheel.namelist(), record]))
    draft.rename(path)


def build_wheel(folder, name, version, source, requires=()):
    """Of one module, which has the package's name."""
    stem = f"{name}-{version}"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    files = {
        f"{name}.py": source,
        f"{stem}.dist-info/METADATA": "\n".join(lines + [f"Requires-Dist: {r}" for r in requires]),
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{stem}.dist-info/RECORD": "",
    }
    files[f"{stem}.dist-info/RECORD"] = "".join(f"{file},,\n" for file in files)
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        for file, text in files.items():
            wheel.writestr(file, text)
    return path


def small_python(folder, names=KERNEL_PACKAGES):
    """An environment of links to those packages alone. What pip adds to it stays in it."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    packages = next(folder.glob("lib/*/site-packages"))
    for distribution in with_requirements(names).values():
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not os.path.lexists(packages / top):
                (packages / top).symlink_to(distribution.locate_file(top))
    (folder / "bin/uv").symlink_to(Path(sys.executable).with_name("uv"))
    return folder / "bin/python"
