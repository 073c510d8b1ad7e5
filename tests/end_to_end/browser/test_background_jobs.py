"""A background job's cell, after the page is reloaded."""

import pytest

from tests.end_to_end.browser.lab import expect

STEPS = """%%remote {0} --bg
import os, time
for step in ("saved", "missed", "later"):
    while not os.path.exists("{0}-" + step): time.sleep(0.05)
    print("step", step)
"""


def take_step(lab, cell, name, step):
    (lab.server.root / f"{name}-{step}").touch()
    expect(cell.node).to_contain_text(f"step {step}")


@pytest.mark.parametrize("saved", ["after", pytest.param("before", marks=pytest.mark.long)])
def test_a_jobs_cell_catches_up_and_goes_on(notebook, name, saved):
    lab = notebook
    cell = lab.run(STEPS.format(name))
    take_step(lab, cell, name, "saved")
    lab.page.wait_for_timeout(300)  # for the status line, which says how far the output has come
    if saved == "before":
        lab.command("notebook:clear-all-cell-outputs")
    lab.save()
    (lab.server.root / f"{name}-missed").touch()
    lab.run(f"import time\nwhile 'missed' not in {name}.output: time.sleep(0.05)")
    lab.reload()
    cell.find_again()
    expect(cell.node).to_contain_text("step missed")
    take_step(lab, cell, name, "later")
    expect(cell.node).to_contain_text(f"`{name}`: done")
    assert cell.printed == "step saved\nstep missed\nstep later\n"
    assert [output["output_type"] for output in cell.outputs] == ["display_data", "stream"]


@pytest.mark.long
def test_a_job_that_no_kernel_follows_is_not_said_to_run(notebook, name):
    cell = notebook.run(STEPS.format(name))
    expect(cell.node).to_contain_text("running")
    notebook.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(cell.node).to_contain_text("as last seen")
    notebook.run(f"import ipyray\nipyray.get({name!r}).cancel()")
