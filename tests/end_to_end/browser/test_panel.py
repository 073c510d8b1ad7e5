"""The side panel and the cluster's widgets, over a real cluster."""

import json
import os
import re
import signal
import sys

import psutil
import pytest

from ipyray_runtime.cluster.shutdown import shut_down
from tests.end_to_end.browser.lab import expect, wait_until

SLEEP = "import time\ntime.sleep(600)"
ACTOR = "%%actor {} {}\nimport os\ndef pid(): return os.getpid()"
KEEP = "%%remote --keep {0} --node head\nimport numpy\n{0} = numpy.random.random(5_000_000)"


def press_twice(region, label):
    region.get_by_label(label, exact=True).click()
    region.get_by_label(f"Confirm: {label}", exact=True).click()


def toast(lab, text):
    return lab.page.locator(".Toastify__toast").filter(has_text=text)


def death(lab, text):
    return lab.section("Deaths").locator(".ir-incident").filter(has_text=text).first


def answer_dialog(lab, button):
    lab.page.locator(".jp-Dialog").get_by_role("button", name=button, exact=True).click()


@pytest.fixture
def job(notebook, name):
    """The panel's row of a running job."""
    notebook.run(f"%%remote {name} --bg\n{SLEEP}")
    # A queued job's row also names the job that it waits for.
    named = notebook.page.get_by_text(name, exact=True)
    row = notebook.section("Jobs").get_by_role("row").filter(has=named)
    expect(row).to_contain_text("running")
    yield row
    if (cancel := row.get_by_label(f"Cancel job {name}")).count():
        cancel.click()
        expect(row).to_contain_text("cancelled")


def test_the_panel_and_the_status_bar_show_the_notebooks_cluster(notebook, theme, job):
    expect(notebook.panel).to_contain_text("The cluster of shared.ipynb")
    expect(notebook.page.locator(".ir-status")).to_contain_text("Ray default · 1/2 CPU · 1 job")


def test_a_job_is_cancelled_while_the_kernel_is_busy(notebook, job, name):
    busy = notebook.start_cell(SLEEP)
    job.get_by_label(f"Cancel job {name}").click()
    expect(job).to_contain_text("cancelled")
    assert not busy.finished


@pytest.mark.long
def test_a_job_is_cancelled_after_the_kernel_is_killed(notebook, job, name):
    kernel = int(notebook.run("import os; print(os.getpid())").printed)
    os.kill(kernel, signal.SIGKILL)
    answer_dialog(notebook, "Ok")
    expect(notebook.panel).to_contain_text("Not connected to shared.ipynb")
    job.get_by_label(f"Cancel job {name}").click()
    expect(job).to_contain_text("cancelled")


@pytest.fixture
def killed_actor(notebook, name):
    """The cell of an actor that has been killed."""
    cell = notebook.run(ACTOR.format(name, "--node head"))
    os.kill(int(notebook.run(f"print({name}.pid())").printed), signal.SIGKILL)
    return cell


@pytest.mark.long
def test_a_live_actor_is_listed_and_is_killed_from_its_button(notebook, name):
    notebook.run(ACTOR.format(name, "--node head"))
    widget = notebook.run("%cluster status").widget
    expect(widget.get_by_label("Live actors")).to_contain_text(name)
    press_twice(widget, f"Kill actor {name}")
    expect(widget.get_by_role("row").filter(has_text=name)).to_have_count(0)


@pytest.mark.long
def test_the_notification_of_a_killed_actor_leads_to_its_cell(notebook, killed_actor, name):
    expect(toast(notebook, name)).to_contain_text("SIGKILL")
    toast(notebook, name).get_by_role("button", name="Go to cell").click()
    wait_until(lambda: notebook.active_cell() == killed_actor.id, "the actor's cell")


@pytest.mark.long
def test_a_killed_actor_is_explained(notebook, theme, killed_actor, name):
    death(notebook, name).get_by_role("button", expanded=False).click()
    chain = death(notebook, name).locator(".ir-chain")
    expect(chain).to_contain_text(re.compile("ActorDied.*SIGKILL", re.DOTALL))


@pytest.fixture
def far_node(notebook, name):
    """A node for the test to kill, and the cell of an actor on it."""
    notebook.run(f"%cluster add-node --cpus 1 --resources {name}=1")
    cell = notebook.run(ACTOR.format(name, f"--resources {name}=1"))
    return notebook.server.cluster("default").nodes[-1], cell


@pytest.mark.long
def test_a_killed_node_is_explained_and_leads_to_the_cell_of_its_actor(notebook, far_node, name):
    lab, (node, cell) = notebook, far_node
    node.raylet.signal(signal.SIGKILL)
    expect(toast(lab, node.name)).to_contain_text("Go to cell")  # once the casualties are known
    toast(lab, node.name).get_by_role("button", name="Explain").click()
    expect(death(lab, node.name).locator(".ir-chain")).to_contain_text("SIGKILL")

    lab.command("launcher:create")
    casualty = death(lab, node.name).locator(".ir-casualties li").filter(has_text=name)
    casualty.get_by_role("button").click()
    wait_until(lambda: lab.active_cell() == cell.id, "the cell of the actor on that node")


@pytest.mark.long
def test_a_killed_node_keeps_its_row_with_its_cause(notebook, theme, far_node):
    node, _ = far_node
    widget = notebook.run("%cluster status").widget
    node.raylet.signal(signal.SIGKILL)
    widget.scroll_into_view_if_needed()
    for view in (notebook.section("Nodes"), widget.get_by_role("grid", name="Nodes")):
        row = view.get_by_role("row").filter(has_text=node.name)
        expect(row).to_contain_text(re.compile("dead.*SIGKILL"))
    expect(widget.get_by_label("Deaths")).to_contain_text(node.name)


@pytest.mark.long
def test_the_memory_view_names_a_kept_array_and_releases_it(notebook, name):
    cell = notebook.run(KEEP.format(name))
    number = cell.node.locator(".jp-InputPrompt").inner_text().strip("[]: ")
    view = notebook.run("%cluster memory").widget
    row = view.get_by_role("row").filter(has_text=name)
    expect(row).to_contain_text(f"{name}numpy.ndarraykept value40 MBcell {number}")

    press_twice(view, f"Release {name}")
    expect(row).to_have_count(0)
    lost = notebook.run(f"try: {name}.get()\nexcept Exception as e: print(type(e).__name__)")
    assert lost.printed == "ObjectLost\n"


@pytest.mark.long
def test_the_memory_view_shows_spilling_until_the_values_are_released(notebook, theme, name):
    names = [f"{name}_{letter}" for letter in "abc"]
    for each in names:
        notebook.run(KEEP.format(each))
    view = notebook.run("%cluster memory").widget
    expect(view).to_contain_text("spilled to disk")
    expect(view.locator(".ir-plot")).to_have_attribute("aria-busy", "false")

    for each in names:
        press_twice(notebook.section("Object store"), f"Release {each}")
    expect(view.get_by_role("row").filter(has_text=name)).to_have_count(0)
    expect(view).to_contain_text("nothing spilled")


def start_from_the_panel(lab, name):
    clusters = lab.section("Clusters")
    # The form stays open after a refusal.
    if not clusters.get_by_label("Start a cluster").count():
        clusters.get_by_role("button", name="New cluster").click()
    clusters.get_by_label("Name").fill(name)
    clusters.get_by_label("CPUs each").fill("1")
    clusters.get_by_role("button", name="Start cluster").click()


@pytest.mark.long
def test_the_panel_refuses_a_bad_name_for_a_cluster(notebook):
    start_from_the_panel(notebook, "no/such name")
    expect(notebook.section("Clusters").get_by_role("alert")).to_contain_text(
        "cannot name a cluster"
    )
    notebook.section("Clusters").get_by_label("Dismiss").click()


@pytest.fixture
def second(notebook, name):
    """The record of a cluster that the panel started for a notebook with another kernel."""
    spec = notebook.server.kernels / name / "kernel.json"
    spec.parent.mkdir(parents=True)
    command = ["env", "FROM_THE_KERNEL=1", sys.executable, "-m", "ipykernel_launcher"]
    fields = {"display_name": name, "language": "python"}
    spec.write_text(json.dumps({"argv": [*command, "-f", "{connection_file}"], **fields}))
    refresh = "async () => { await jupyterapp.serviceManager.kernelspecs.refreshSpecs(); }"
    notebook.page.evaluate(refresh)
    notebook.new_notebook(f"{name}.ipynb", kernel=name)
    start_from_the_panel(notebook, f" {name} ")
    expect(notebook.panel.locator("h2")).to_have_text(name)
    yield notebook.server.cluster(name)
    if record := notebook.server.cluster(name):
        shut_down(record, "the test has ended", normal=True)


@pytest.mark.long
def test_the_panel_starts_a_cluster_with_the_python_of_the_kernel(notebook, second):
    expect(notebook.panel.locator("header")).to_contain_text("0 of 1")
    assert psutil.Process(second.supervisor.pid).environ()["FROM_THE_KERNEL"] == "1"


@pytest.mark.long
def test_the_panel_follows_the_active_notebook(notebook, second, name):
    notebook.run(f"%load_ext ipyray\n%cluster start --name {name}")
    for path, cluster in (("shared.ipynb", "default"), (f"{name}.ipynb", name)):
        notebook.open_notebook(path)
        expect(notebook.panel.locator("header")).to_contain_text(f"The cluster of {path}")
        expect(notebook.panel.locator("h2")).to_have_text(cluster)


@pytest.mark.long
def test_the_panel_stops_one_cluster_and_no_other(notebook, second, name):
    notebook.panel.get_by_label(f"Stop cluster {name}").click()
    answer_dialog(notebook, "Stop")
    expect(notebook.section("Clusters")).not_to_contain_text(name)
    wait_until(lambda: not second.supervisor.is_alive(), "the cluster to end")
    assert notebook.server.cluster("default").is_running()


@pytest.mark.long
def test_stopping_asks_again_if_another_notebook_has_work(notebook, second, name):
    notebook.run(f"%load_ext ipyray\n%cluster start --name {name}")
    notebook.run(f"%%remote work --bg\n{SLEEP}")
    notebook.open_notebook("shared.ipynb")
    notebook.section("Clusters").get_by_text(name, exact=True).click()
    notebook.panel.get_by_label(f"Stop cluster {name}").click()
    answer_dialog(notebook, "Stop")
    dialog = notebook.page.locator(".jp-Dialog")
    expect(dialog).to_contain_text(f"{name}.ipynb: work")
    expect(dialog.locator(".jp-mod-reject")).to_be_focused()
    assert second.supervisor.is_alive()

    answer_dialog(notebook, "Stop anyway")
    wait_until(lambda: not second.supervisor.is_alive(), "the cluster to end")


@pytest.mark.long
def test_a_lost_login_is_shown_as_such_and_not_as_an_empty_cluster(notebook):
    lab = notebook
    expect(lab.panel.locator("h2")).to_have_text("default")
    cookies = lab.context.cookies()
    lab.context.clear_cookies()
    try:
        expect(lab.panel.get_by_role("alert")).to_contain_text("refused your login")
        expect(lab.panel.locator("h2")).to_have_text("default")
    finally:
        lab.context.add_cookies(cookies)
    expect(lab.panel.get_by_role("alert")).to_have_count(0)
    lab.reload()
    lab.complaints.clear()  # the browser logs each refusal
