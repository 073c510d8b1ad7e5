"""Each GPU's row, in the panel and in a widget, over a real cluster and a stand-in for NVML."""

import pytest

from tests.end_to_end.browser.lab import expect
from tests.end_to_end.gpus.machine import WITH_GPU
from tests.harness import command


@pytest.mark.long
def test_each_gpu_has_its_figures_its_history_and_its_holder(lab, home, name):
    command(home, "start", "--name", name, "--cpus", "1", "--object-store", "80MB", env=WITH_GPU)
    try:
        lab.new_notebook(f"{name}.ipynb")
        lab.run(f"%load_ext ipyray\n%cluster start --name {name}")
        lab.run("%%actor server --gpus 1\nready = True")
        lab.show_panel()
        widget = lab.run("%cluster nodes").widget
        for view in (widget, lab.section("Nodes")):
            rows = view.get_by_label("GPUs", exact=True).get_by_role("row")
            first, second = (rows.filter(has_text=f"head GPU {gpu}") for gpu in "01")
            expect(first).to_contain_text("server")
            for text in ("A100-SXM4-40GB", "31%", "2.1 GB", "not reserved"):
                expect(second).to_contain_text(text)
            expect(second.get_by_title("memory: 2.1 GB of 42.9 GB")).to_be_visible()
            expect(second.locator(".ir-area")).to_have_count(2)
    finally:
        command(home, "stop", "--name", name, "--force")
