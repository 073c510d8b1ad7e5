import os
import shutil
import socket
import tempfile
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from ipyray_runtime import registry
from ipyray_runtime.registry import ClusterRecord, sharing


@pytest.fixture
def become(monkeypatch, tmp_path):
    monkeypatch.setenv("IPYRAY_HOME", str(tmp_path))
    return lambda host: monkeypatch.setattr(socket, "gethostname", lambda: host)


@pytest.fixture
def mount(monkeypatch):
    def mount(*table):
        rows = [SimpleNamespace(mountpoint=str(place), fstype=kind) for place, kind in table]
        monkeypatch.setattr(psutil, "disk_partitions", lambda all: rows)

    return mount


def saved(identity):
    record = ClusterRecord("default", identity, "local", "", "", str(registry.home()), 0.0)
    record.save()
    record.open_record_dir()
    return record


def test_each_host_has_names_of_its_own(become):
    for host in ("a", "b/../c"):
        become(host)
        assert registry.find("default") is None
        assert saved(host[0]).folder.is_relative_to(registry.home())
    assert [record.id for record in registry.all_clusters()] == ["b"]
    registry.find("default").remove_files()
    [other] = registry.on_other_hosts()
    assert (other.host, other.folder) == ("a", registry.home() / "clusters/default")


def test_only_its_own_host_takes_a_cluster_for_stale(become):
    become("a")
    record = saved("a")
    assert not record.is_running()
    become("b")
    assert record.is_running()


def test_new_records_displace_none_that_another_host_still_writes(become):
    become("a")
    running = saved("a")
    os.utime(running.record_dir, (0, 0))
    become("b")
    for number in range(registry.RECORDS_KEPT + 3):
        saved(str(number))
    assert running.record_dir.exists()
    assert len(list(running.record_dir.parent.iterdir())) == registry.RECORDS_KEPT + 1


def test_the_nearest_mount_says_whether_a_path_is_on_the_network(mount):
    mount(("/", "ext4"), ("/users", "autofs"), ("/users", "nfs4"), ("/users/fast", "xfs"))
    paths = ["/users/me/x", "/users", "/users/fast/x", "/users2"]
    assert [sharing.is_on_network(Path(path)) for path in paths] == [True, True, False, False]


@pytest.mark.parametrize(
    ("kind", "sockets", "spill"), [("lustre", "/tmp", "/var/tmp"), ("xfs",) * 3]
)
def test_sockets_and_spills_use_tmpdir_only_if_it_is_local(
    mount, monkeypatch, kind, sockets, spill
):
    with tempfile.TemporaryDirectory(prefix="", dir="/tmp") as chosen:
        mount(("/", "ext4"), (chosen, kind))
        monkeypatch.setenv("TMPDIR", chosen)
        monkeypatch.setattr(tempfile, "tempdir", None)
        made = [sharing.new_socket_folder(), sharing.new_spill_folder()]
        for folder in made:
            shutil.rmtree(folder)
    expected = [chosen if place == "xfs" else place for place in (sockets, spill)]
    assert [str(Path(folder).parent) for folder in made] == expected
