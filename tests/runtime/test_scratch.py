import os
import subprocess
import sys
from pathlib import Path

import pytest

OWN = """
from ipyray_runtime.scratch import scratch_directory
print(scratch_directory("trials"), flush=True)
input()
"""
TIDY = [sys.executable, "-c", "from ipyray_runtime import scratch; scratch.remove_abandoned()"]
CONTAINER = ["unshare", "--pid", "--fork", "--mount-proc"]


@pytest.fixture
def owner(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", OWN], text=True, **pipes) as process:
        yield process, Path(process.stdout.readline().strip())
        process.kill()


def test_a_folder_goes_only_once_its_process_has_been_killed(owner):
    process, folder = owner
    subprocess.run(TIDY, check=True)
    assert folder.is_dir()
    process.kill()
    process.wait()
    subprocess.run(TIDY, check=True)
    assert not folder.parent.exists()


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid(), reason="namespaces need root")
def test_a_container_with_the_hosts_name_leaves_the_hosts_folders(owner):
    subprocess.run([*CONTAINER, *TIDY], check=True)
    assert owner[1].is_dir()
