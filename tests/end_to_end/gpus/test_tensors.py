"""Tensors between a notebook and a worker, each with the device or without it."""

import pytest

from tests.end_to_end.gpus.machine import DEVICE, ON_CPU, ON_GPU

PICK = (
    'device = DEVICE if hasattr(torch, DEVICE) and getattr(torch, DEVICE).is_available() else "cpu"'
)
BUILD = f"""
import torch
{PICK}
torch.manual_seed(0)
x, y = torch.randn(8, 4), torch.randn(8, 4)
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh(), torch.nn.Linear(4, 4))
model[2].weight = model[0].weight
model.to(device)
table = torch.zeros(3, 4, device=device)
row, column = table[1], table[:, 2]
optimizer = torch.optim.{{optimizer}}
"""
TRAIN = f"""{PICK}
model.to(device)
for _ in range(3):
    optimizer.zero_grad()
    loss = (model(x.to(device)) - y.to(device)).pow(2).mean()
    loss.backward()
    optimizer.step()
    row += loss.item()
    column *= 2
"""
STATE = """[item for tensor in (*model.parameters(), model[0].weight.grad, table)
for item in tensor.cpu().flatten().tolist()]"""
SGD, ADAM = "SGD(model.parameters(), lr=0.1, momentum=0.9)", "Adam(model.parameters(), lr=0.1)"
long = pytest.mark.long
PAIRS = [
    pytest.param("laptop", ON_GPU, id="laptop-gpu"),
    pytest.param("laptop", ON_CPU, id="laptop-cpu", marks=long),
    pytest.param("workstation", ON_GPU, id="workstation-gpu", marks=long),
    pytest.param("workstation", ON_CPU, id="workstation-cpu", marks=long),
]


def trained(notebook, optimizer, *places):
    """The state after TRAIN has run in each place: a magic's line, or nothing for the notebook."""
    notebook.run(BUILD.format(optimizer=optimizer) + "first = model[0].weight")
    for place in places:
        assert notebook.run(place + TRAIN).stderr == ""
    assert notebook.value("first is model[0].weight is model[2].weight")
    return pytest.approx(notebook.value(STATE), rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("optimizer", [SGD, ADAM], ids=["SGD", "Adam"])
@pytest.mark.parametrize(("kernel", "worker"), PAIRS)
def test_two_remote_cells_give_the_weights_of_two_local_ones(kernels, kernel, worker, optimizer):
    notebook = kernels(kernel)
    local = trained(notebook, optimizer, "", "").expected
    assert local != trained(notebook, optimizer, "")
    assert local == trained(notebook, optimizer, worker, worker)
    assert local == trained(notebook, optimizer, worker, "")
    expected = DEVICE if kernel == "workstation" else "cpu"
    assert notebook.value("[first.device.type, first.grad.device.type]") == [expected] * 2


def test_state_that_the_notebook_made_follows_its_parameters(laptop):
    local = trained(laptop, ADAM, "", "").expected
    laptop.run(BUILD.format(optimizer=ADAM))
    laptop.run(ON_GPU + "model.to(DEVICE);")
    laptop.run(TRAIN)
    laptop.run(
        "torch.save(optimizer.state_dict(), 'o.pt')\noptimizer.load_state_dict(torch.load('o.pt'))"
    )
    look = "p = model[0].bias\n[t.device.type for t in (p.grad, *optimizer.state[p].values())]"
    assert laptop.run(ON_GPU + look).result == str([DEVICE, "cpu", DEVICE, DEVICE])
    laptop.run(ON_GPU + TRAIN)
    assert laptop.value(STATE) == pytest.approx(local, rel=1e-3, abs=1e-5)


def test_a_kept_model_trains_on(laptop):
    local = trained(laptop, ADAM, "", "").expected
    laptop.run(BUILD.format(optimizer=ADAM) + "both = model, optimizer\ndel model, optimizer")
    train = f"model, optimizer = both\n{TRAIN}del model, optimizer"
    laptop.run(f"%%remote --gpus 1 --keep both\n{train}")
    assert laptop.value("isinstance(both, ipyray.Ref)")
    laptop.run(ON_GPU + train)
    laptop.run("model, _ = both.get()")
    assert laptop.value(STATE) == pytest.approx(local, rel=1e-3, abs=1e-5)


def test_views_return_to_the_device_and_new_data_does_not(laptop):
    laptop.run(
        ON_GPU + "whole = torch.arange(100_000.0).to(DEVICE)\nhead, tail = whole[:2], whole[-2:]"
    )
    laptop.run("odd, double, array = whole[1::2], whole * 2, whole.numpy()\nwhole[0] = 7")
    cell = laptop.run(
        ON_GPU
        + """odd += 1
fresh = whole[1:3]
storages = {t.untyped_storage().data_ptr() for t in (whole, head, tail, odd)}
[t.device.type for t in (whole, odd, double)], type(array).__name__, len(storages), head.tolist()"""
    )
    assert cell.result == str(([DEVICE, DEVICE, "cpu"], "ndarray", 1, [7.0, 2.0]))
    laptop.run("fresh[1] = -1")
    assert laptop.value("[whole[:4].tolist(), tail.tolist()]") == [[7, 2, -1, 4], [99_998, 100_000]]
    laptop.run(ON_GPU + "whole.data = whole.cpu()")
    assert laptop.run(ON_GPU + "whole.device.type, head.device.type").result == str(("cpu", DEVICE))


def test_a_held_tensor_has_the_digest_of_one_on_the_cpu(laptop):
    laptop.run(ON_GPU + "held = torch.arange(6.0).to(DEVICE).view(2, 3).t()")
    laptop.run("from ipyray_runtime.shipping import stable_digests")
    laptop.run("digest = lambda tensor: stable_digests(['t'], {'t': tensor})['t']")
    assert laptop.value(
        "digest(held) == digest(torch.arange(6.0).view(2, 3).t()) != digest(held + 1)"
    )


@long
def test_a_run_without_the_device_says_so_and_patches_the_device(kernels):
    notebook = kernels("workstation")
    notebook.run("import torch\nwhole = torch.zeros(4, 3, device=DEVICE)\ncolumn = whole[:, 1]")
    notebook.run("other = torch.zeros(2, device=DEVICE)")
    cell = notebook.run(ON_CPU + "column += 1\npart = column[2:]\ncolumn.device.type")
    assert cell.result == "'cpu'" and cell.stdout.count("add --gpus 1") == 1
    notebook.run("part *= 5")
    assert notebook.value("whole.cpu().sum(1).tolist()") == [1, 1, 5, 5]
    notebook.run(ON_CPU.strip() + " -o other\nother += 1\nwhole += 1")
    assert notebook.value("[other.sum().item(), whole.sum().item()]") == [2, 12]


@long
def test_a_held_tensor_stays_off_a_gpu_that_was_not_reserved(laptop):
    laptop.run(ON_GPU + "held = torch.ones(2, device=DEVICE)")
    quiet = laptop.run("%%remote\nheld += 1\nheld.device.type")
    assert (quiet.result, quiet.stdout) == ("'cpu'", "")
    assert laptop.run(ON_GPU + "held.device.type, held.tolist()").result == str(
        (DEVICE, [2.0, 2.0])
    )
    cell = laptop.run("%%remote --map n=range(3)\ntorch.ones(n + 1, device=DEVICE).sum().item()")
    assert cell.stdout.count("did not reserve") == 1 and "--gpus 1" in cell.stdout
    assert laptop.run("%%remote\nheld.sum().item()").stdout == ""
    trial = "torch.ones(1, device=DEVICE).item() * tune.uniform(0, 1)"
    laptop.run("from ipyray import tune")
    sweep = laptop.run(f"%%tune unreserved --mode max --samples 4 --fresh\n{trial}")
    assert str(sweep.outputs).count("did not reserve") == 1
