"""What only real CUDA can show. Only `make test-gpu` collects these."""

import pytest

from tests.end_to_end.gpus.machine import ON_GPU

BUILD = """import torch
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.Dropout(0.2), torch.nn.Linear(16, 1))
optimizer, scaler = torch.optim.Adam(model.parameters(), lr=0.01), None
x, y = torch.randn(32, 16), torch.randn(32, 1)"""
MIXED = """model.cuda()
scaler = scaler or torch.amp.GradScaler("cuda", init_scale=256, growth_interval=2)
for _ in range(3):
    optimizer.zero_grad()
    with torch.autocast("cuda", torch.float16):
        loss = torch.nn.functional.mse_loss(model(x.cuda()), y.cuda())
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
"""


def test_mixed_precision_gives_the_local_weights_and_scale(kernels):
    found = []
    for kernel, place in [("workstation", ""), ("laptop", ON_GPU)]:
        notebook = kernels(kernel)
        for cell in (BUILD, place + MIXED, place + MIXED):
            notebook.run(cell)
        found.append(notebook.value("[scaler.get_scale(), *model[2].weight[0].tolist()]"))
    assert found[1] == pytest.approx(found[0], abs=1e-3) and found[0][0] > 256


def test_a_one_rank_nccl_group_runs_code_written_for_torchrun(plain):
    plain.run(
        """%%actor team --replicas 1 --gpus 1 --torchrun
import os, torch, torch.distributed as dist
local_rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(local_rank)
dist.init_process_group("nccl")
layer = torch.nn.Linear(2, 1).cuda()
model = torch.nn.parallel.DistributedDataParallel(layer, device_ids=[local_rank])
model(torch.ones(3, 2, device=local_rank)).sum().backward()
gradient = layer.weight.grad.tolist()"""
    )
    try:
        assert plain.value("team.gradient") == [[[3, 3]]]
    finally:
        plain.run("%actor kill team")


def test_a_gpus_row_agrees_with_torch(plain):
    plain.run(
        """%%actor holder --gpus 1
import torch
block = torch.zeros(2**30, dtype=torch.uint8, device="cuda")
facts = torch.cuda.get_device_name(), torch.cuda.mem_get_info()[1]"""
    )
    try:
        plain.eventually("(ipyray.cluster().gpus().memory_used.fillna(0) > 2**30).all()")
        (row,) = plain.value("ipyray.cluster().gpus().to_dict('records')")
        model, total = plain.value("holder.facts")
    finally:
        plain.run("%actor kill holder")
    assert row["model"] == model and row["memory_total"] == pytest.approx(total, rel=0.1)
    assert "holder" in row["held_by"][0]
