"""Widgets in a JupyterLab that has no ipyray extension, where the kernel carries everything."""

import pytest

from tests.end_to_end.browser import made_up
from tests.end_to_end.browser.lab import Lab, Server, expect, wait_until
from tests.end_to_end.browser.stand_in import StandIn

pytestmark = pytest.mark.long

BLOCK = """
import pathlib, time
sweep_view(LiveSweep(client, "sweep")).show()
while not pathlib.Path("go").exists():
    time.sleep(0.05)
"""


@pytest.fixture
def bare(browser, tmp_path):
    server = Server(tmp_path / "jupyter", tmp_path / "home", extension=False)
    gateway = StandIn(tmp_path / "home")
    try:
        lab = Lab(browser, server)
        lab.new_notebook("bare.ipynb")
        yield lab, gateway
        lab.close()
        assert not lab.complaints
    finally:
        server.stop()
        gateway.stop()


def reload_until_live(lab, cell):
    """Only the extension can redraw a widget that ipywidgets gave up on; see docs/views.md."""
    for _ in range(4):
        lab.reload()
        cell.find_again()
        wait_until(lambda: cell.widget.count() or lab.model_was_late, "the widget's model")
        if not lab.model_was_late:
            return
        expect(cell.saved_view).to_be_visible()


@pytest.fixture
def blocked(bare):
    """A cell that shows a sweep, and runs until the file `go` exists."""
    lab, gateway = bare
    gateway.put_sweep([made_up.trial(0, "running", score=0.25)])
    cell = lab.start_cell(gateway.connect + BLOCK)
    expect(cell.widget.locator(".ir-plot[aria-busy=false]")).to_have_count(2)
    return lab, gateway, cell


def test_a_widget_is_live_while_its_cell_runs(blocked):
    lab, gateway, cell = blocked
    expect(lab.page.get_by_title("Ray cluster")).to_have_count(0)
    gateway.put("trials/sweep", [made_up.trial(0, "running", score=0.75)])
    expect(cell.row(0)).to_contain_text("0.7500")
    assert not cell.finished


def test_a_button_says_that_it_waits_for_the_kernel(blocked):
    lab, gateway, cell = blocked
    cell.button("Stop trial 0").click()
    expect(cell.widget.get_by_role("status")).to_contain_text("Waiting for the kernel")
    assert not cell.finished

    (lab.server.root / "go").touch()
    wait_until(lambda: gateway.actions, "the button's request")
    assert gateway.actions == [("trial.stop", {"sweep": "sweep", "trial": 0})]
    expect(cell.widget.get_by_role("status")).to_have_count(0)


def test_a_widget_is_live_after_a_reload(blocked):
    lab, _, cell = blocked
    (lab.server.root / "go").touch()
    cell.wait()
    lab.save()
    reload_until_live(lab, cell)
    expect(cell.row(0)).to_contain_text("0.2500")
    expect(cell.widget.locator(".ir-plot[aria-busy=false]")).to_have_count(2)


def test_a_widget_that_has_no_kernel_gives_way_to_its_static_view(blocked):
    lab, _, cell = blocked
    lab.save()
    lab.reload()
    cell.find_again()
    expect(cell.saved_view).to_be_visible()
    expect(cell.node.locator(".jp-OutputArea-child:visible")).to_have_count(1)
