"""A first hour in each front end. It runs in a new environment, and in an empty folder."""

import contextlib
import os
import platform
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

import ipyray
from tests.end_to_end.browser.lab import Lab, Server, chromium_path
from tests.harness import ROOT, command, stop_clusters

QUICKSTART = ROOT / "notebooks" / "01-quickstart.ipynb"
SWEEP = """%%tune depths --mode max --keep tree
from sklearn.datasets import load_iris
from sklearn.tree import DecisionTreeClassifier
iris = load_iris(return_X_y=True)
tree = DecisionTreeClassifier(max_depth=tune.grid_search([1, 2, 8])).fit(*iris)
tree.score(*iris)"""
TERMINAL = [
    "%load_ext ipyray",
    "numbers = [1]",
    "%%remote\nnumbers.append(2)",
    "%%tune few --mode max\ntune.grid_search([1, 2])",
    "print('came back:', numbers)",
]


def in_jupyterlab(lab):
    shutil.copy(QUICKSTART, lab.server.root)
    lab.open_notebook(QUICKSTART.name)
    lab.command("notebook:run-all-cells")
    expect(lab.page.locator(".jp-OutputArea", has_text="epoch 30: accuracy 0.9")).to_have_count(1)
    lab.command("kernelmenu:shutdown")

    lab.new_notebook("work.ipynb")
    lab.run("%load_ext ipyray\n%cluster start\nimport ipyray")
    lab.show_panel()
    expect(lab.panel).to_contain_text("The cluster of work.ipynb")
    expect(lab.run(SWEEP).widget.locator("header")).to_contain_text("best")
    lab.run("%%actor fragile\nimport os\ndef crash(): os.abort()")
    lab.run("try: fragile.crash()\nexcept ipyray.errors.ActorDied: pass")
    expect(lab.section("Deaths")).to_contain_text("SIGABRT")
    assert "SIGABRT" in lab.run("%why").printed

    lab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    lab.open_notebook("work.ipynb")
    lab.run("%load_ext ipyray\n%cluster start\nimport ipyray")
    assert lab.run("print(ipyray.get('depths').best.get('tree').max_depth)").printed == "8\n"
    return lab.save()


def in_notebook_7(lab):
    lab.page.goto(f"{lab.url}notebooks/work.ipynb")
    lab.page.locator(".jp-Cell .cm-content").last.click()
    lab.page.wait_for_selector(
        ".jp-Notebook-ExecutionIndicator[data-status=idle]", state="attached"
    )
    lab.page.keyboard.press("Control+A")
    lab.page.keyboard.insert_text("%cluster nodes")
    lab.page.keyboard.press("Shift+Enter")
    expect(lab.page.locator(".ir-widget").get_by_role("grid", name="Nodes")).to_contain_text("head")


def output_of(*words):
    done = subprocess.run([sys.executable, "-m", *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def main():
    assert Path(ipyray.__file__).is_relative_to(sys.prefix) and not shutil.which("node")
    home = Path("home").absolute()
    os.environ |= {"IPYRAY_HOME": str(home), "IPYTHONDIR": str(Path("ipython").absolute())}
    expect.set_options(timeout=120_000)
    with contextlib.ExitStack() as stack:
        stack.callback(stop_clusters, home)
        command(home, "doctor")
        server = Server(Path("jupyter").absolute(), home)
        stack.callback(server.stop)
        playwright = stack.enter_context(sync_playwright())
        lab = Lab(playwright.chromium.launch(executable_path=chromium_path(playwright)), server)
        saved = in_jupyterlab(lab)
        in_notebook_7(lab)
        assert "ipyray-saved" in output_of("nbconvert", "--to=html", "--stdout", saved)
        executed = output_of("nbconvert", "--to=markdown", "--execute", "--stdout", QUICKSTART)
        assert "epoch 30: accuracy 0.9" in executed
        cells = f"for cell in {TERMINAL}: get_ipython().run_cell(cell).raise_error()"
        shown = output_of("IPython", "-c", cells)
        assert "came back: [1, 2]" in shown and "2 done" in shown
    names = ("ipykernel", "jupyterlab", "notebook", "ipython", "nbconvert")
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in names)
    print(f"  all works with Python {platform.python_version()}, {versions}")


if __name__ == "__main__":
    main()
