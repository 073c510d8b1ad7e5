"""Real uv and made-up packages. The host is this machine, with a home of its own."""

import json
import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.hosts import environment, installer, packages, tools
from ipyray_runtime.process_state import installed
from ipyray_runtime.ssh.shell import Shell
from ipyray_runtime.ssh.user import NOBODY
from tests.end_to_end.ssh.wheels import build_wheel


class Place:
    def __init__(self, folder, monkeypatch):
        self.folder, self._patch = folder, monkeypatch
        self.site, self.index = folder / "laptop/site-packages", folder / "index"
        self.home = folder / "state"
        for name in [it for it in os.environ if it.startswith(("UV_", "PIP_"))]:
            monkeypatch.delenv(name)
        variables = {
            "HOME": folder,
            "IPYRAY_HOME": self.home,
            "PATH": f"{sysconfig.get_path('scripts')}:{sys.base_prefix}/bin:/usr/bin:/bin",
            "PIP_CONFIG_FILE": folder / "pip.conf",
            "UV_OFFLINE": 1,
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        (folder / "pip.conf").write_text(f"[global]\nfind-links = {self.index}\n")
        self.has("ipyray", "0.1", requires=["ray", "frames>=2"], offered=False)
        self.has("ray", "2.0")
        self.has("frames", "2.1")

    def has(self, name, version, requires=(), offered=True):
        """In the notebook. With `offered`, the host's index has it too."""
        where = self.index if offered else self.folder / "private"
        wheel = build_wheel(where, name, version, f"VERSION = {version!r}", requires)
        zipfile.ZipFile(wheel).extractall(self.site)
        return self.site / f"{name}-{version}.dist-info"

    def offers(self, name, version, requires=()):
        build_wheel(self.index, name, version, f"VERSION = {version!r}", requires)

    def prepare(self, **how):
        with self._patch.context() as patch:
            patch.setattr(sys, "path", [str(self.site)])
            self.own = packages.of_notebook()
        installed.versions.cache_clear()
        self.prepared = environment.prepare(Shell("box"), "box", self.own, NOBODY, **how)
        return environment.notes([self.prepared], self.own)

    def run(self, code):
        return subprocess.check_output([self.prepared.host.python, "-Ic", code], text=True).strip()

    def versions(self):
        listing = "{it.name: it.version for it in m.distributions()}"
        return json.loads(
            self.run(f"import json, importlib.metadata as m; print(json.dumps({listing}))")
        )


@pytest.fixture
def place(tmp_path, monkeypatch):
    return Place(tmp_path, monkeypatch)


def test_a_special_build_becomes_the_hosts_with_what_that_needs(place):
    place.has("tensors", "2.13.0+cpu", requires=["nvidia_blas"], offered=False)
    place.has("nvidia_blas", "1.0")
    place.offers("tensors", "2.13.0", requires=["nvidia_blas==2.0", "frames"])
    for newer in (("tensors", "2.14.0"), ("nvidia_blas", "2.0"), ("frames", "3.0")):
        place.offers(*newer)
    assert place.prepare() == []
    assert place.versions() == {
        "ipyray": "0.1",
        "ray": "2.0",
        "frames": "2.1",
        "tensors": "2.13.0",
        "nvidia_blas": "2.0",
    }


def test_what_cannot_be_had_is_named_once_and_stops_nothing_else(place):
    for name in ("mac_only", "in_house"):
        place.has(name, "1.0", offered=False)
    place.has("plots", "1.0", requires=["mac_only"])
    (note,) = place.prepare()
    assert note.startswith("Not installed on box: in-house 1.0, mac-only 1.0.")
    assert place.versions().keys() == {"ipyray", "ray", "frames", "plots"}
    place.offers("in_house", "1.0")
    assert place.prepare() == [note]
    assert place.prepare(again=True)[0].startswith("Not installed on box: mac-only 1.0.")


def test_another_version_stands_in_for_one_that_ipyray_needs(place):
    (place.index / "frames-2.1-py3-none-any.whl").unlink()
    place.offers("frames", "1.0")
    with pytest.raises(IpyrayError, match="the install of frames, which ipyray needs, failed"):
        place.prepare()
    place.offers("frames", "2.2")
    assert "frames: another version stands in" in place.prepare()[0]
    place.has("plots", "1.0")
    place.prepare()
    assert place.versions().items() >= {"frames": "2.2", "plots": "1.0"}.items()


def editable(place, source):
    info = place.has("lab", "0.3", offered=False)
    (place.site / "lab.py").unlink()
    (place.site / "lab.pth").write_text(f"{source}\n")
    (info / "RECORD").write_text("lab.pth,,\n")
    origin = {"url": source.as_uri(), "dir_info": {"editable": True}}
    (info / "direct_url.json").write_text(json.dumps(origin))
    (source / "lab").mkdir(parents=True)


def test_an_editable_package_is_sent_and_again_only_when_it_has_changed(place):
    editable(place, source := place.folder / "my project")
    (source / "lab/__init__.py").write_text("N = 1")
    (source / "data").mkdir()
    (source / "data/secret.csv").write_text("")
    place.prepare()
    assert place.run("import lab; print(lab.N)") == "1"
    assert list(place.home.rglob("secret.csv")) == []
    (state,) = place.home.rglob(installer.STATE)
    written = state.stat().st_mtime_ns
    place.prepare()
    assert state.stat().st_mtime_ns == written
    (source / "lab/__init__.py").write_text("N = 22")
    place.prepare()
    assert place.run("import lab; print(lab.N)") == "22"


def test_compiled_code_for_another_platform_is_built_from_its_source(place, monkeypatch):
    editable(place, source := place.folder / "project")
    (source / "lab/fast.so").write_text("for a Mac")
    (source / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    wheel = build_wheel(place.folder / "built", "lab", "0.3", "BUILT = 'on the host'")
    (source / "backend.py").write_text(f"""
import shutil
def build_sdist(folder, config_settings=None):
    shutil.copytree(".", "../lab-0.3")
    shutil.make_archive(folder + "/lab-0.3", "gztar", "..", "lab-0.3")
    return "lab-0.3.tar.gz"
def build_wheel(folder, config_settings=None, metadata_directory=None):
    shutil.copy({str(wheel)!r}, folder)
    return {wheel.name!r}
""")
    monkeypatch.setattr(tools, "THIS_PLATFORM", "Darwin-arm64")
    assert place.prepare() == []
    assert place.run("import lab; print(lab.BUILT)") == "on the host"


def test_uv_for_another_platform_comes_from_the_laptops_index(place, monkeypatch):
    version = tools.importlib.metadata.version("uv")
    built = build_wheel(place.folder / "uv", "uv", version, "")
    with zipfile.ZipFile(built, "a") as wheel:
        wheel.writestr(f"uv-{version}.data/scripts/uv", "for ARM")
    built.rename(built.with_name(f"uv-{version}-py3-none-manylinux_2_17_aarch64.whl"))
    monkeypatch.setenv("UV_FIND_LINKS", str(built.parent))
    assert tools._uv_for("Linux-aarch64") == b"for ARM"


def test_old_environments_go_unless_a_cluster_runs_in_them(place):
    folder = place.home / "environments"
    for age in range(1, 6):
        (lock := folder / f"old{age}" / "lock").parent.mkdir(parents=True)
        lock.touch()
        os.utime(lock, (1000 - age, 1000 - age))
    (record := place.home / "clusters/busy/cluster.json").parent.mkdir(parents=True)
    record.write_text(json.dumps({"python": str(folder / "old5/bin/python")}))
    place.prepare()
    new = Path(place.prepared.host.python).parent.parent.name
    assert {it.parent.name for it in folder.glob("*/lock")} == {new, "old1", "old2", "old5"}
    assert place.run("import ray; print(ray.VERSION)") == "2.0"
