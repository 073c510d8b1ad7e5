"""Stand-ins for NFS and for a container, made of namespaces."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from ipyray_runtime import registry
from tests.end_to_end.network import hosts

pytestmark = pytest.mark.skipif(bool(hosts.why_not()), reason="namespaces need root on Linux")


@pytest.fixture
def network(tmp_path):
    (tmp_path / "hosts").mkdir()
    network = hosts.Network(tmp_path / "hosts", ["one", "two"])
    yield network
    network.close()


@pytest.mark.long
def test_two_hosts_that_share_a_home_leave_each_others_clusters_alone(network, tmp_path):
    one, two, home = network.boot("one"), network.boot("two"), tmp_path / "nfs"
    for host in (one, two):
        host.env["IPYRAY_HOME"] = str(home)
    serve = ("serve", "local", "--background", "--object-store", "100MB", "--cpus")
    one.ipyray(*serve, "1")
    assert "No cluster named" in two.ipyray("stop", "-f", "served-8790")
    assert "2 CPUs" in two.ipyray(*serve, "2")
    own, other = two.ipyray("list").splitlines()[1:]
    assert "running" in own and "on one" in other

    second = registry.read(home / "hosts/two/clusters/served-8790")
    assert second.host == "two" and second.disk.parent == Path("/mnt")
    two.shell(f"test -d {second.disk}/spill")
    two.ipyray("stop", "-f", "served-8790")
    two.shell(f"test ! -e {second.disk}")
    assert "1 CPU," in one.ipyray("status")


IN_A_CONTAINER = """
import json, ipyray
cluster = ipyray.start(nodes=2)
cluster.add_node()
print(json.dumps([ipyray.remote(lambda: 6 * 7)(), cluster.nodes().resources.tolist()]))
"""


@pytest.mark.long
def test_nodes_fit_a_container_whose_first_process_is_uv_run(tmp_path):
    (tmp_path / "run").write_text(f"{sys.executable} -c {shlex.quote(IN_A_CONTAINER)}; exit $?")
    script = """
        mount -t tmpfs -o size=64m none /dev/shm
        mount -t tmpfs none /sys/fs/cgroup
        (cd /sys/fs/cgroup; echo 2000000000 > memory.max; echo 0 > memory.current
         echo inactive_file 0 > memory.stat)
        exec taskset -c 0 bash -c 'exec -a uv bash run'
    """
    enter = ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc"]
    done = subprocess.run(
        ["env", f"IPYRAY_HOME={tmp_path}/home", *enter, "bash", "-ec", script],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    answer, nodes = json.loads(done.stdout.splitlines()[-1])
    assert answer == 42
    for total in nodes:
        assert (total["CPU"], total["object_store_memory"], total["memory"]) == (1, 3e8, 17e8)


def test_a_bare_serve_leaves_another_users_ray_alone(home):
    """In a PID namespace, where the Ray of other tests is not this user's own."""
    script = f"""
sleep 200 | setpriv --reuid=65534 bash -c "exec -a raylet bash -c read --gcs-address=127.0.0.1:9" &
until grep -q ^raylet /proc/$!/cmdline; do sleep 0.05; done
IPYRAY_HOME={shlex.quote(str(home))} {shlex.quote(sys.executable)} -m ipyray serve --background
"""
    alone = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "bash", "-c", script]
    done = subprocess.run(alone, capture_output=True, text=True, timeout=200)
    assert done.returncode == 1 and "is another user's" in done.stderr
