"""The keywords that start, change and attach to clusters, and those that need nodes or GPUs."""

import re
import socket

import pytest

from ipyray_runtime import registry
from ipyray_runtime.cluster import certificates
from tests.harness import command, stop_clusters

pytestmark = pytest.mark.long


def test_a_cluster_is_started_changed_and_stopped(checker, open_notebook):
    notebook, other = open_notebook(), open_notebook()
    check = checker(notebook)
    check("""
        def sizes():
            nodes = ipyray.cluster().nodes().query("state == 'alive'")
            keys = "CPU", "GPU", "memory", "tag", "object_store_memory"
            return sorted([row.get(key) for key in keys] for row in nodes.resources)
        MB = 10**6

        lab = ipyray.start(
            "lab", nodes=2, cpus=1, gpus=1, memory="300MB", resources={"tag": 1},
            object_store="100MB", idle_timeout="2h",
        )
        assert [it.name for it in ipyray.clusters()] == ["lab"]
        until(lambda: len(sizes()) == 2)
        assert sizes() == [[1, 1, 300 * MB, 1, 100 * MB]] * 2, sizes()
        assert len(lab.logs("worker-1", lines=1)) < len(lab.logs(name="worker-1", lines=9))

        def node(*_): return __import__("ray").get_runtime_context().get_node_id()
        wanted = lab.nodes().set_index("name").id["worker-1"]
        assert ipyray.remote(node, node="worker-1")() == wanted
        def facts(): return {"node": node(), **reserved()}
        placed = ipyray.actor(facts, node="worker-1", gpus=0.5)()
        assert (placed.get("node"), placed.get("GPU")) == (wanted, 0.5)
        assert ipyray.remote(reserved, gpus=0.25)()["GPU"] == 0.25
        assert ipyray.sweep(lambda _: reserved()["GPU"], {}, mode="max", gpus=1).best.score == 1

        added = lab.add_node(
            cpus=2, gpus=2, memory="200MB", resources={"tag": 2, "accelerator_type:T4": 1},
            object_store="90MB",
        )
        until(lambda: len(sizes()) == 3)
        assert list(lab.gpus().node).count(added) == 2
        typed = ipyray.remote(node, gpu_type="t4")()
        assert typed == lab.nodes().set_index("name").id[added]
        assert ipyray.sweep(lambda _: reserved()["GPU"], {}, mode="max", gpu_type="T4").best.score
        def rank(): return {"local": __import__("os").environ["LOCAL_RANK"], **facts()}
        ranks = ipyray.actor(rank, replicas=2, gpu_type="T4", torchrun=True)()
        assert (ranks.get("local"), ranks.get("node")) == (["0", "1"], [typed] * 2)
        ipyray.kill_actor(ranks)
        assert sizes()[2] == [2, 2, 200 * MB, 2, 90 * MB], sizes()
        assert lab.kill_node(added) == added
        until(lambda: len(sizes()) == 2)
    """)
    assert notebook.cluster("lab").options.idle_timeout == 7200

    occupy = "ipyray.start('lab')\nipyray.actor(dict)()\nipyray.detach()"
    other.run(occupy)
    assert "no cluster" in other.run("ipyray.detach()").stdout
    other.run("ipyray.start('lab')")
    check("""
        with raises(errors.IpyrayError, match="other notebooks have work"):
            ipyray.restart("lab")
        ipyray.restart(
            "lab", force=True, nodes=1, cpus=2, gpus=3, memory="400MB", resources={"tag": 4},
            object_store="80MB", idle_timeout="3h",
        )
        until(sizes)
        assert sizes() == [[2, 3, 400 * MB, 4, 80 * MB]], sizes()
    """)
    assert notebook.cluster("lab").options.idle_timeout == 10800

    other.run("ipyray.start('lab')\nipyray.actor(dict)()")
    check("""
        with raises(errors.IpyrayError, match="other notebooks have work"):
            ipyray.stop("lab")
        ipyray.stop("lab", force=True)
        assert ipyray.clusters() == []
    """)


def test_attaching_to_a_served_gateway_and_to_its_ray(checker, open_notebook, tmp_path):
    server = tmp_path / "server"
    certificate, key = certificates.kept_in(tmp_path / "pair")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = f"--name served --cpus 1 --port {port} --cert {certificate} --key {key} --background"
    try:
        said = command(server, "serve", "local", *flags.split()).stdout
        address, fingerprint = re.search(r"attach (\S+) --fingerprint (\S+)", said).groups()
        token = re.search(r"the token in (\S+)\. ", said)[1]
        ray = registry.read(server / "clusters" / "served")
        notebook = open_notebook(env={"RAY_AUTH_TOKEN_PATH": str(ray.ray_token_file)})
        notebook.run(f"address, fingerprint, token = {address, fingerprint, token}")
        notebook.run(f"ray_address = {ray.ray_address!r}")
        checker(notebook)("""
            with raises(errors.IpyrayError, match="fingerprint"):
                ipyray.attach(address, fingerprint="sha256:" + "0" * 64, token_file=token)
            with raises(errors.IpyrayError, match="no-tls"):
                ipyray.attach(address, fingerprint=fingerprint, token_file=token, tls=False)
            far = ipyray.attach(address, name="far", fingerprint=fingerprint, token_file=token)
            assert (far.name, ipyray.remote(abs)(-1)) == ("far", 1)
            near = ipyray.attach(ray_address, name="near", idle_timeout="2h")
            assert list(near.nodes().id) == list(far.nodes().id)
        """)
        assert notebook.cluster("near").options.idle_timeout == 7200
    finally:
        stop_clusters(tmp_path / "home")
        stop_clusters(server)
