"""Starting, rejoining, stopping and losing a local cluster."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from ipyray_runtime.registry.processes import processes_of
from tests.harness import command, packages_in, wait_for


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_cluster_stays_on_this_machine_and_leaves_nothing_behind(open_notebook, home, tmp_path):
    trace = tmp_path / "trace"
    tracer = subprocess.Popen(
        [
            *("strace", "-f", "--seccomp-bpf", "-qq", "-o", trace),
            *("-e", "trace=connect,bind,sendto,sendmmsg", "-e", "signal=none", "-s", "0"),
            *(sys.executable, "-m", "ipyray", "start", "--nodes", "2"),
        ],
        env={**os.environ, "IPYRAY_HOME": str(home)},
        stdout=subprocess.PIPE,
    )
    assert tracer.stdout.readline().startswith(b"Started")
    notebook = open_notebook()
    notebook.run("%%remote homes --each-node\nimport os\nos.environ['HOME']")
    notebook.run("%%actor box\nx = 1")
    assert notebook.value("homes") == [os.environ["HOME"]] * 2
    notebook.run("%%remote\nprofile = get_ipython().profile_dir.location")
    workers_folder = Path(notebook.value("profile"))
    assert workers_folder.exists()

    cluster = notebook.cluster()
    processes = processes_of(cluster.id)
    assert set(processes) >= {*psutil.Process(cluster.supervisor.pid).children(recursive=True)}
    listeners = {
        connection.laddr.ip
        for process in processes
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    assert not any("log_monitor" in " ".join(process.cmdline()) for process in processes)
    assert listeners
    assert listeners <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}

    assert notebook.run("%cluster stop").stdout == "Stopped cluster `default`.\n"
    assert tracer.wait(60) == 0  # strace ends with the last process that it follows
    tracer.stdout.close()
    addresses = set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', trace.read_text()))
    assert "127.0.0.1" in addresses
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert not Path(cluster.scratch).exists()
    assert not workers_folder.exists()
    assert not list((home / "clusters").iterdir())
    notebook.fails("%%remote\nx = 1", "ClusterLost")


@pytest.mark.long
def test_a_dead_kernels_cell_is_cancelled_and_its_cluster_idles_out(open_notebook, shared_home):
    notebook = open_notebook()
    notebook.run("%cluster start --cpus 1 --idle-timeout 2s")
    cell = notebook.submit("%%remote\nimport time\nprint('running')\ntime.sleep(900)")
    notebook.wait_until(lambda: cell.stdout)
    cluster = notebook.cluster()
    os.kill(notebook.pid, signal.SIGKILL)
    wait_for(lambda: not processes_of(cluster.id))
    assert not Path(cluster.scratch).exists()
    assert not cluster.folder.exists()
    assert "idle for 2 seconds" in cluster.end_reason_file.read_text()
    assert "Running" in command(shared_home, "status").stdout


@pytest.mark.long
def test_a_killed_or_frozen_cluster_is_lost_and_the_kernel_is_not(open_notebook):
    notebook = open_notebook()
    assert "Started cluster `default`" in notebook.run("%%remote\nnotes = ['work']").stdout
    for blow in (signal.SIGKILL, signal.SIGSTOP):
        cell = notebook.submit("%%remote\nimport time\nprint('running')\ntime.sleep(900)")
        notebook.wait_until(lambda cell=cell: cell.stdout)
        cluster = notebook.cluster()
        for process in processes_of(cluster.id):
            process.send_signal(blow)
        assert notebook.finish(cell).error == "ClusterLost"
        assert packages_in(cell.traceback) == []
        notebook.fails("%%remote\nx = 1", "ClusterLost")
        assert "Started" in notebook.run("%cluster start --cpus 1").stdout
        assert not processes_of(cluster.id)
        assert notebook.run("%%remote\nnotes").result == "['work']"


def test_the_command_says_what_it_cannot_do(home):
    assert command(home, "list").stdout == "No cluster is running.\n"
    assert "no cluster named `default`" in command(home, "status", check=False).stderr
    assert "not a number" in command(home, "start", "--memory", "lots", check=False).stderr
    assert "cannot name a cluster" in command(home, "start", "--name", "../up", check=False).stderr


@pytest.mark.long
def test_the_command_has_the_same_verbs(home):
    assert command(home, "start", "--name", "lab", "--cpus", "1").stdout.startswith(
        "Started cluster `lab`"
    )
    assert "1 node, 3 CPUs" in command(home, "restart", "lab", "--cpus", "3").stdout
    assert "gcs_server" in command(home, "logs", "lab").stdout
    assert command(home, "stop", "--name", "lab").stdout == "Stopped cluster `lab`.\n"
