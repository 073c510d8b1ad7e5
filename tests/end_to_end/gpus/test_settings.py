"""torch's settings that concern a GPU, from a notebook that has none."""

import pytest

from tests.end_to_end.gpus.machine import DEVICE, ON_GPU

DRAW = "torch.rand(3, device=DEVICE).tolist()"


@pytest.mark.long
def test_the_gpus_generator_goes_on_from_cell_to_cell(laptop):
    laptop.run(f"{ON_GPU}torch.manual_seed(5)\nexpected = [{DRAW}, {DRAW}]")
    for _ in range(2):
        laptop.run("torch.manual_seed(5)")
        laptop.run(f"{ON_GPU}first = {DRAW}")
        laptop.run("torch.rand(1)")
        laptop.run(f"{ON_GPU}second = {DRAW}")
        assert laptop.value("[first, second] == expected and first != second")


@pytest.mark.long
def test_a_notebook_with_a_gpu_draws_the_same_with_remote_cells(kernels):
    notebook = kernels("workstation")
    notebook.run(f"import torch\ntorch.manual_seed(5)\nexpected = [{DRAW}, {DRAW}, {DRAW}]")
    notebook.run(f"torch.manual_seed(5)\nfirst = {DRAW}")
    notebook.run(f"{ON_GPU}second = {DRAW}")
    assert notebook.value(f"[first, second, {DRAW}] == expected")


def test_the_default_device_is_remembered_where_it_is_missing(laptop):
    laptop.run(ON_GPU + "torch.set_default_device(DEVICE)")
    try:
        assert laptop.value("torch.ones(1).device.type") == "cpu"
        laptop.run("plain = torch.ones(2)")
        cell = laptop.run(ON_GPU + "torch.ones(1).device.type, plain.device.type")
        assert cell.result == str((DEVICE, "cpu"))
    finally:
        laptop.run(ON_GPU + "torch.set_default_device(None)")
    assert laptop.run(ON_GPU + "torch.ones(1).device.type").result == "'cpu'"


@pytest.mark.parametrize(
    ("setting", "changed", "usual"),
    [
        ("torch.backends.cudnn.deterministic", True, False),
        ("torch.backends.cudnn.benchmark", True, False),
        ("torch.backends.cudnn.allow_tf32", False, True),
        ("torch.backends.cuda.matmul.allow_tf32", True, False),
        ("torch.backends.cudnn.conv.fp32_precision", "ieee", "tf32"),
    ],
)
def test_a_flag_goes_and_comes_back(laptop, setting, changed, usual):
    laptop.run(f"{setting} = {changed!r}")
    assert laptop.run(f"{ON_GPU}was = {setting}\n{setting} = {usual!r}\nwas").result == repr(
        changed
    )
    assert laptop.value(setting) == usual


@pytest.mark.long
def test_precision_anomalies_and_warn_only_travel(laptop):
    change = """torch.set_float32_matmul_precision({!r})
torch.set_anomaly_enabled({on})
torch.use_deterministic_algorithms({on}, warn_only={on})
"""
    look = """[torch.get_float32_matmul_precision(), torch.is_anomaly_enabled(),
torch.are_deterministic_algorithms_enabled(),
torch.is_deterministic_algorithms_warn_only_enabled()]"""
    laptop.run(change.format("medium", on=True))
    laptop.run(f"{ON_GPU}seen = {look}\n" + change.format("highest", on=False))
    assert laptop.value("seen") == ["medium", True, True, True]
    assert laptop.value(look) == ["highest", False, False, False]
