"""The panel and the notebook agree on the cluster."""

import json
import os
import signal
import site
import subprocess
import sys
from pathlib import Path

import pytest

from ipyray_runtime import registry
from ipyray_runtime.cluster.shutdown import shut_down
from ipyray_runtime.registry.processes import processes_of
from tests.end_to_end.browser.lab import expect, wait_until
from tests.end_to_end.browser.test_panel import (
    ACTOR,
    answer_dialog,
    start_from_the_panel,
    toast,
)
from tests.harness import command, stop_clusters

WHERE = "import ipyray\n%remote 1\nprint(ipyray.cluster().name)"


def cluster_of_next_cell(lab):
    return lab.run(WHERE).printed.split()[-1]


def header(lab):
    return lab.panel.locator("header").first


@pytest.fixture
def fresh(notebook, name):
    """A new notebook, beside the shared one. The cluster `name` is stopped afterwards."""
    notebook.new_notebook(f"{name}.ipynb")
    notebook.run("%load_ext ipyray")
    yield notebook
    if record := notebook.server.cluster(name):
        shut_down(record, "the test has ended", normal=True)


@pytest.fixture
def started(fresh, name):
    start_from_the_panel(fresh, name)
    expect(header(fresh)).to_contain_text(f"{name}running")
    return fresh


def test_a_notebook_uses_the_cluster_that_it_is_given(started, name):
    lab = started
    expect(header(lab)).to_contain_text(f"The cluster of {name}.ipynb, from its next cell")
    assert cluster_of_next_cell(lab) == name
    expect(header(lab)).not_to_contain_text("from its next cell")

    lab.panel.get_by_label("Connect to default").click()
    expect(lab.panel.locator("h2")).to_have_text("default")
    assert cluster_of_next_cell(lab) == "default"


@pytest.mark.long
def test_the_next_cell_runs_after_a_stop_and_a_start(started, name):
    lab = started
    lab.run(WHERE)
    lab.panel.get_by_label(f"Stop cluster {name}").click()
    answer_dialog(lab, "Stop")
    expect(lab.section("Clusters")).not_to_contain_text(name)
    start_from_the_panel(lab, name)
    expect(lab.panel.locator("h2")).to_have_text(name)
    assert cluster_of_next_cell(lab) == name


def test_a_name_in_use_is_refused(notebook):
    start_from_the_panel(notebook, "default")
    clusters = notebook.section("Clusters")
    expect(clusters.get_by_role("alert")).to_contain_text("default is running already")
    clusters.get_by_label("Dismiss").click()


@pytest.mark.long
def test_a_notebook_keeps_its_cluster_over_a_dead_kernel_and_a_reload(started, name):
    lab = started
    lab.run(ACTOR.format("counter", ""))
    os.kill(int(lab.run("import os; print(os.getpid())").printed), signal.SIGKILL)
    answer_dialog(lab, "Ok")
    lab.save()
    lab.reload()
    lab.open_notebook(f"{name}.ipynb")
    lab.show_panel()
    expect(lab.panel.locator("h2")).to_have_text(name)
    lab.run("import ipyray\nipyray.get('counter').pid()")


@pytest.mark.long
def test_explain_on_a_lost_cluster_explains_the_loss(started, name):
    lab = started
    lab.run(ACTOR.format("victim", ""))
    os.kill(int(lab.run("print(victim.pid())").printed), signal.SIGKILL)
    expect(lab.section("Deaths")).to_contain_text("victim")
    for process in processes_of(lab.server.cluster(name).id):
        process.kill()
    toast(lab, f"{name} was lost").get_by_role("button", name="Explain").click()
    expect(lab.section("Why it was lost")).to_contain_text("was lost at")
    expect(lab.section("Why it was lost")).to_be_in_viewport()
    expect(lab.section("Deaths").locator(".ir-chain")).to_have_count(0)
    lab.panel.get_by_label(f"Clear cluster {name}").click()


@pytest.fixture
def ray(tmp_path):
    """A Ray cluster that the server's IPYRAY_HOME knows nothing of."""
    try:
        command(tmp_path, "start", "--cpus", "1", "--object-store", "80MB")
        yield registry.read(tmp_path / "clusters/default")
    finally:
        stop_clusters(tmp_path)


@pytest.mark.long
def test_an_attached_cluster_is_connected_to_steered_and_left_running(ray, fresh, name, home):
    lab = fresh
    access = {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": str(ray.ray_token_file),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    command(home, "attach", ray.ray_address, "--name", name, env=access)
    lab.panel.get_by_label(f"Connect to {name}").click()
    expect(lab.panel.locator("h2")).to_have_text(name)
    assert cluster_of_next_cell(lab) == name

    lab.run("%%remote fit --bg\nimport time\ntime.sleep(600)")
    lab.section("Jobs").get_by_label("Cancel job fit").click()
    expect(lab.section("Jobs")).to_contain_text("cancelled")
    expect(lab.section("Nodes")).to_contain_text("head")

    lab.panel.get_by_label(f"Detach cluster {name}").click()
    expect(lab.page.locator(".jp-Dialog")).to_contain_text("Ray itself keeps running")
    answer_dialog(lab, "Detach")
    wait_until(lambda: lab.server.cluster(name) is None, "the gateway to end")
    assert ray.gcs.is_alive()


@pytest.mark.long
def test_a_kernel_in_another_environment_gets_a_cluster_in_that_one(fresh, name, tmp_path):
    lab, environment = fresh, tmp_path / "environment"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    packages = next(environment.glob("lib/*/site-packages"))
    (packages / "ours.pth").write_text(
        f"import site; site.addsitedir({site.getsitepackages()[0]!r})"
    )
    (packages / "only_here.py").write_text("")
    spec = lab.server.kernels / name / "kernel.json"
    spec.parent.mkdir(parents=True)
    argv = [str(environment / "bin/python"), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec.write_text(json.dumps({"argv": argv, "display_name": name, "language": "python"}))
    lab.page.evaluate("async () => { await jupyterapp.serviceManager.kernelspecs.refreshSpecs(); }")
    lab.new_notebook(f"{name}-other.ipynb", kernel=name)

    start_from_the_panel(lab, name)
    lab.run("%load_ext ipyray")
    expect(lab.panel.locator("h2")).to_have_text(name)
    cell = lab.run("%%remote\nimport only_here, sys\nprint(sys.prefix)")
    assert Path(cell.printed.split()[-1]) == environment
    expect(header(lab)).to_contain_text(f"The cluster of {name}-other.ipynb")
    expect(lab.run("%cluster nodes").widget).to_contain_text("head")
