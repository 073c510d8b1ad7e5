"""The side panel and the cluster's widgets, over a real cluster."""

import json
import os
import re
import signal
import sys

import psutil

from tests.end_to_end.browser.lab import expect, wait_until

BUSY = """
import pathlib, time
while not pathlib.Path("{}").exists():
    time.sleep(0.05)
"""


def press_twice(region, label):
    region.get_by_label(label, exact=True).click()
    region.get_by_label(f"Confirm: {label}", exact=True).click()


def test_a_job_is_cancelled_while_the_kernel_is_busy_and_after_it_is_killed(notebook, theme):
    lab, jobs = notebook, notebook.section("Jobs")
    expect(lab.panel).to_contain_text("The cluster of shared.ipynb")
    names = (f"first_{theme}", f"second_{theme}")
    for name in names:
        lab.run(f"%%remote {name} --bg\nimport time\ntime.sleep(600)")
    # A queued job's row also names the job that it waits for.
    first, second = (
        jobs.get_by_role("row").filter(has=lab.page.get_by_text(name, exact=True)) for name in names
    )
    expect(first).to_contain_text("running")
    expect(second).to_contain_text("running")
    expect(lab.page.locator(".ir-status")).to_contain_text("Ray default · 2/2 CPU · 2 jobs")
    kernel = int(lab.run("import os; print(os.getpid())").printed)

    busy = lab.start_cell(BUSY.format("never"))
    jobs.get_by_label(f"Cancel job first_{theme}").click()
    expect(first).to_contain_text("cancelled")
    assert not busy.finished

    os.kill(kernel, signal.SIGKILL)
    lab.page.locator(".jp-Dialog").get_by_role("button", name="Ok").click()
    expect(lab.panel).to_contain_text("Not connected to shared.ipynb")
    jobs.get_by_label(f"Cancel job second_{theme}").click()
    expect(second).to_contain_text("cancelled")


def test_a_killed_actor_and_a_killed_node_are_explained_and_lead_to_their_cell(notebook, theme):
    lab, deaths = notebook, notebook.section("Deaths")
    toasts = lab.page.locator(".Toastify__toast")
    lab.run(f"%cluster add-node --cpus 1 --resources far_{theme}=1")
    source = "%%actor {} {}\nimport os\ndef pid(): return os.getpid()"
    near = lab.run(source.format(f"near_{theme}", "--node head"))
    far = lab.run(source.format(f"far_{theme}", f"--resources far_{theme}=1"))
    pids = lab.run(f"print(near_{theme}.pid())")
    widget = lab.run("%cluster status").widget
    expect(widget.get_by_label("Live actors")).to_contain_text(f"near_{theme}")

    os.kill(int(pids.printed), signal.SIGKILL)
    toast = toasts.filter(has_text=f"near_{theme}")
    expect(toast).to_contain_text("SIGKILL")
    toast.get_by_role("button", name="Go to cell").click()
    wait_until(lambda: lab.active_cell() == near.id, "the actor's cell")
    death = deaths.locator(".ir-incident").filter(has_text=f"near_{theme}")
    death.get_by_role("button", expanded=False).click()
    expect(death.locator(".ir-chain")).to_contain_text(re.compile("ActorDied.*SIGKILL", re.DOTALL))

    node = lab.server.cluster("default").nodes[-1]
    node.raylet.signal(signal.SIGKILL)
    toast = toasts.filter(has_text=node.name)
    expect(toast).to_contain_text("Go to cell")  # once the casualties are known
    toast.get_by_role("button", name="Explain").click()
    death = deaths.locator(".ir-incident").filter(has_text=node.name).first
    expect(death.locator(".ir-chain")).to_contain_text("SIGKILL")
    widget.scroll_into_view_if_needed()
    for view in (lab.section("Nodes"), widget.get_by_role("grid", name="Nodes")):
        row = view.get_by_role("row").filter(has_text=node.name)
        expect(row).to_contain_text(re.compile("dead.*SIGKILL"))
    expect(widget.get_by_label("Deaths")).to_contain_text(node.name)
    lab.command("launcher:create")
    death.locator(".ir-casualties li").filter(has_text=f"far_{theme}").get_by_role("button").click()
    wait_until(lambda: lab.active_cell() == far.id, "the cell of the actor on that node")


def test_the_memory_view_names_a_kept_array_shows_spilling_and_releases_it(notebook, theme):
    lab = notebook
    names = [f"{word}_{theme}" for word in ("one", "two", "three")]
    keep = "%%remote --keep {0} --node head\nimport numpy\n{0} = numpy.random.random(5_000_000)"
    cells = [lab.run(keep.format(name)) for name in names]
    number = cells[0].node.locator(".jp-InputPrompt").inner_text().strip("[]: ")
    view = lab.run("%cluster memory")

    row = view.widget.get_by_role("row").filter(has_text=names[0])
    expect(row).to_contain_text(f"{names[0]}numpy.ndarraykept value40 MBcell {number}")
    expect(view.widget).to_contain_text("spilled to disk")
    expect(view.widget.locator(".ir-plot")).to_have_attribute("aria-busy", "false")

    press_twice(view.widget, f"Release {names[0]}")
    for name in names[1:]:
        press_twice(lab.section("Object store"), f"Release {name}")
    expect(view.widget.get_by_role("row").filter(has_text=theme)).to_have_count(0)
    expect(view.widget).to_contain_text("nothing spilled")
    lost = lab.run(f"try: {names[0]}.get()\nexcept Exception as error: print(type(error).__name__)")
    assert lost.printed == "ObjectLost\n"


def test_the_panel_starts_follows_and_stops_a_cluster_of_another_kernel(notebook):
    lab, title = notebook, notebook.panel.locator("h2")
    lab.set_theme("Light")
    spec = lab.server.kernels / "other/kernel.json"
    spec.parent.mkdir(parents=True)
    command = ["env", "FROM_THE_KERNEL=1", sys.executable, "-m", "ipykernel_launcher"]
    fields = {"display_name": "other", "language": "python"}
    spec.write_text(json.dumps({"argv": [*command, "-f", "{connection_file}"], **fields}))
    lab.page.evaluate("async () => { await jupyterapp.serviceManager.kernelspecs.refreshSpecs(); }")
    lab.new_notebook("other.ipynb", kernel="other")

    clusters = lab.section("Clusters")
    clusters.get_by_role("button", name="New cluster").click()
    clusters.get_by_label("Name").fill("no/such name")
    clusters.get_by_role("button", name="Start cluster").click()
    expect(clusters.get_by_role("alert")).to_contain_text("cannot name a cluster")
    clusters.get_by_label("Name").fill(" second ")
    clusters.get_by_label("CPUs each").fill("1")
    clusters.get_by_role("button", name="Start cluster").click()
    expect(title).to_have_text("second")
    expect(lab.panel.locator("header")).to_contain_text("0 of 1")
    supervisor = lab.server.cluster("second").supervisor
    assert psutil.Process(supervisor.pid).environ()["FROM_THE_KERNEL"] == "1"

    lab.run("%load_ext ipyray\n%cluster start --name second")
    lab.set_theme("Dark")
    for name, cluster in (("shared.ipynb", "default"), ("other.ipynb", "second")):
        lab.open_notebook(name)
        expect(lab.panel.locator("header")).to_contain_text(f"The cluster of {name}")
        expect(title).to_have_text(cluster)

    lab.panel.get_by_label("Stop cluster second").click()
    lab.page.locator(".jp-Dialog").get_by_role("button", name="Stop").click()
    expect(clusters).not_to_contain_text("second")
    wait_until(lambda: not supervisor.is_alive(), "the cluster to end")
    assert lab.server.cluster("default").is_running()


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
