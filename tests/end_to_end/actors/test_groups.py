"""`--replicas`."""

import pytest

SET_UP = """%%actor team --replicas 2
import torch, torch.distributed as dist
dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
"""

PLAIN = """%%actor team --replicas 2
import os, time
rank = int(os.environ["RANK"])
def whoami(): return rank, int(os.environ["WORLD_SIZE"])
"""

TRAIN = """%%remote weights --on team
x = torch.linspace(rank - 1, rank, 16)[:, None]
optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
for step in range(steps):
    optimizer.zero_grad()
    ((model(x) - (3 * x + 1)) ** 2).mean().backward()
    optimizer.step()
print("trained")
[round(p.item(), 2) for p in model.parameters()]
"""


def test_a_group_answers_as_a_whole_or_by_rank(notebook):
    notebook.run(PLAIN)
    assert notebook.value("[team.whoami(), team[1].rank, len(team)]") == [[[0, 2], [1, 2]], 1, 2]
    assert notebook.run("%%remote --on team --ranks 1\nrank").result == "[1]"
    assert notebook.run("%%remote\nteam.rank, team[0].whoami()").result == "([0, 1], (0, 2))"
    refused = notebook.fails("%%remote --on team --ranks 0, 2\nrank", "IpyrayError")
    assert "no rank 2" in refused.message


@pytest.mark.long
def test_one_ranks_error_ends_the_cell(notebook):
    notebook.run(PLAIN)
    cell = notebook.fails("%%remote --on team\ntime.sleep(900 / (1 - rank))", "ZeroDivisionError")
    assert "Raised by rank 1" in cell.traceback


@pytest.mark.long
def test_two_replicas_train_together_and_an_error_ends_a_collective(notebook):
    notebook.run(SET_UP, timeout=200)
    notebook.run("steps = 100")
    cell = notebook.run(TRAIN)
    assert notebook.value("weights") == [[3, 1], [3, 1]]
    assert sorted(cell.stdout.splitlines()) == ["[rank 0] trained", "[rank 1] trained"]

    cell = notebook.fails(
        "%%remote --on team\nif rank == 1: raise ValueError('bad batch')\n"
        "dist.all_reduce(torch.ones(1))",
        "ValueError",
    )
    assert cell.message == "bad batch"
    assert "Raised by rank 1" in cell.traceback
