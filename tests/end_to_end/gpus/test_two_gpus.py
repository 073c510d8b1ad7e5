"""Placement and views, on a machine for which NVML's stand-in reports two GPUs."""

import pytest

from tests.end_to_end.gpus.machine import WITH_GPU

pytestmark = pytest.mark.long

SEEN = "os.environ['CUDA_VISIBLE_DEVICES']"
RANK = f"""import os, ray
place = [os.environ.get(name) for name in ("RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE")]
seen, own = {SEEN}.split(","), str(ray.get_gpu_ids()[0])
"""


def test_two_nodes_divide_the_gpus_and_each_has_its_row(open_notebook):
    notebook = open_notebook(env=WITH_GPU)
    notebook.run("%cluster start --nodes 2 --cpus 1\nimport os")
    notebook.run(f"%%remote seen --each-node --gpu-type 'nvidia a100'\n{SEEN}")
    assert sorted(notebook.value("seen")) == [
        "0",
        "1",
    ]
    refused = notebook.fails("%%remote --gpu-type H100\n1", "Unschedulable").message
    assert "the GPU type H100, and the cluster has A100" in refused

    notebook.run("%%actor server --gpus 0.5 --node worker-1\nready = True")
    notebook.eventually("ipyray.cluster().gpus().model.all()")
    rows = notebook.value("ipyray.cluster().gpus().sort_values('id').values.tolist()")
    model, held_by = "NVIDIA A100-SXM4-40GB", rows[1].pop()
    assert rows == [
        ["head", "0", model, 30, 2**30, 40 * 2**30, []],
        ["worker-1", "1", model, 31, 2 * 2**30, 40 * 2**30],
    ]
    assert len(held_by) == 1 and "server" in held_by[0]
    text = "".join(shown["text/plain"] for shown in notebook.run("%cluster nodes").displays)
    assert "31%" in text and "2.1 GB of 42.9 GB" in text and "server" in text


def test_ranks_see_their_groups_gpus_only_with_torchrun(open_notebook):
    notebook = open_notebook(env=WITH_GPU)
    notebook.run("%cluster start --cpus 2\nimport os")
    notebook.run(f"%%actor group --replicas 2 --gpus 1\n{RANK}")
    assert notebook.value("group.place") == [["0", None, None], ["1", None, None]]
    assert sorted(notebook.value("group.seen")) == [["0"], ["1"]]

    join = """import torch, torch.distributed as dist
torch.standin.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("gloo")
total = torch.ones(1)
dist.all_reduce(total)
"""
    notebook.run(f"%%actor group --replicas 2 --gpus 1 --torchrun\n{RANK}{join}")
    assert notebook.value("group.place") == [["0", "0", "2"], ["1", "1", "2"]]
    own = notebook.value("group.own")
    assert notebook.value("group.seen") == [own, own] and sorted(own) == ["0", "1"]
    assert notebook.run(f"%%remote --on group\n{SEEN}, total.item()").result == str(
        [(",".join(own), 2.0)] * 2
    )
    notebook.run("%actor kill group")
    for flags, problem in [
        ("--torchrun", "--replicas"),
        ("--replicas 2 --torchrun --gpus 0.5", "whole"),
    ]:
        assert problem in notebook.fails(f"%%actor bad {flags}\n1", "IpyrayError").message


def test_a_warm_worker_is_never_given_another_gpu(open_notebook):
    notebook = open_notebook(env=WITH_GPU)
    notebook.run("%cluster start --cpus 2\nimport os, time")
    look = f"%%remote look --gpus 1\nos.getpid(), {SEEN}"
    notebook.run("%%actor first --gpus 1\n1")
    notebook.run(look)
    pid, gpu = notebook.value("look")
    notebook.run("%actor kill first")
    notebook.eventually("not ipyray.cluster().gpus().held_by.any()")
    notebook.run("time.sleep(1)")
    notebook.run(look)
    assert (gpu, notebook.value("look[1]")) == ("1", "0") and notebook.value("look[0]") != pid
    assert notebook.value("ipyray.why().cause") == "none"

    notebook.run("from ipyray import tune")
    trial = f"time.sleep(tune.uniform(0.1, 0.5))\ndict(score=os.getpid(), gpu=int({SEEN}))"
    notebook.run(f"%%tune halves --gpus 0.5 --cpus 0.5 --samples 30 --mode max\n{trial}")
    used = notebook.value("halves.trials.groupby('score').gpu.nunique().tolist()")
    assert set(used) == {1} and len(used) < 15  # four, and more wrong guesses under load


def test_ranks_meet_at_an_ipv6_address(monkeypatch):
    import ray
    from torch.distributed import TCPStore

    from ipyray_runtime.engine.tasks import ActorProcess

    monkeypatch.setattr(ray.util, "get_node_ip_address", lambda: "::1")
    address, port = ActorProcess.rendezvous(None)
    first = TCPStore(address, port, is_master=True, wait_for_workers=False)
    first.set("rank", "0")
    assert (address, TCPStore(address, port).get("rank")) == ("::1", b"0")
