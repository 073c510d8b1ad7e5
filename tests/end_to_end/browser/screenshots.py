"""Takes the pictures in docs/images: `python -m tests.end_to_end.browser.screenshots`.

The tutorial's are of its own cells, on a laptop that reaches `gpu-box` through ssh.
"""

import argparse
import contextlib
import io
import json
import os
import re
import signal
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect, sync_playwright

from ipyray_runtime.cluster.shutdown import shut_down
from tests import manual
from tests.end_to_end.browser.lab import Lab, Server, chromium_path
from tests.end_to_end.ssh.machines import Machines
from tests.harness import ROOT

IMAGES = manual.DOCS / "images"
SET_UP = """%load_ext ipyray
%cluster start --nodes 3 --cpus 2 --object-store 300MB
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X / 16, y, random_state=0)"""
SWEEP = """%%tune sweep --metric accuracy --mode max --samples 60 --scheduler median --seed 1 --concurrency 2
width = tune.choice([16, 32, 64, 128])
model = MLPClassifier(width, activation=tune.choice(["relu", "tanh"]),
                      alpha=tune.loguniform(1e-5, 1), learning_rate_init=tune.loguniform(2e-4, 2e-2))
for epoch in range(30):
    model.partial_fit(X_train, y_train, classes=range(10))
    tune.report(accuracy=model.score(X_test, y_test), loss=model.loss_)"""  # noqa: E501
ACTOR = """%%actor {} --node {} --restarts {}
import os
class {}:
    def pid(self): return os.getpid()"""
KEEP = "%%remote --keep {0} --node {1}\nimport numpy as np\n{0} = np.random.random({2})"
JOB = """%%remote features --bg --map shard=range(24) --node head
import time
time.sleep(12)"""


def save(name, picture):
    IMAGES.mkdir(exist_ok=True)
    image = Image.open(io.BytesIO(picture)).convert("RGB")
    small = image.quantize(256, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)
    small.save(IMAGES / f"{name}.png", optimize=True)


def sweep_picture(lab):
    cell = lab.start_cell(SWEEP)
    finished = cell.widget.get_by_role("progressbar")
    expect(finished).to_have_attribute("aria-valuenow", re.compile("[45][0-9]"))
    cell.widget.locator("[data-key]").nth(3).click()
    lab.page.mouse.move(0, 0)
    lab.page.wait_for_timeout(600)
    box, table = cell.node.bounding_box(), cell.widget.get_by_role("grid").bounding_box()
    editor = cell.node.locator(".jp-InputArea-editor").bounding_box()
    height = table["y"] + table["height"] - box["y"] + 6
    clip = {"x": editor["x"] - 8, "y": box["y"], "width": editor["width"] + 16, "height": height}
    save("sweep", lab.page.screenshot(clip=clip))
    cell.wait()


def cluster_pictures(lab):
    lab.run(ACTOR.format("simulator", "worker-2", 0, "Simulator"))
    lab.run(ACTOR.format("server", "worker-1", 1, "ParameterServer"))
    lab.run(KEEP.format("embeddings", "head", 12_000_000))
    lab.run(KEEP.format("replay", "worker-2", 8_000_000))
    lab.run(JOB)
    lab.page.wait_for_timeout(15_000)
    os.kill(int(lab.run("print(server.pid())").printed), signal.SIGSEGV)
    lab.run(KEEP.format("frames", "worker-1", 20_000_000))
    lab.page.wait_for_timeout(20_000)
    lab.server.cluster("default").nodes[2].raylet.signal(signal.SIGSEGV)
    cell = lab.run("%cluster status")
    cell.widget.locator(".ir-summary > button", has_text="worker-2").click()
    lab.page.mouse.move(0, 0)
    lab.page.wait_for_timeout(20_000)
    save("cluster", cell.widget.screenshot())

    lab.set_theme("Dark")
    lab.show_panel()
    lab.page.set_viewport_size({"width": 1400, "height": 1040})
    cell.node.evaluate("node => node.scrollIntoView()")
    lab.page.wait_for_timeout(4000)
    save("panel", lab.page.screenshot())


def tutorial_pictures(lab):
    cells = [example.code for example in manual.examples("tutorial.md")]
    sweep = next(code for code in cells if code.startswith("%%tune"))
    lab.context.set_default_timeout(300_000)
    lab.command("application:toggle-left-area")
    for code in cells[: cells.index(sweep)]:
        cell = lab.run(code)
        if code.startswith("%%remote"):
            lab.page.wait_for_timeout(1000)
            save("tutorial-cell", cell.node.screenshot())
    lab.page.set_viewport_size({"width": 1400, "height": 1000})
    lab.show_panel()
    cell = lab.start_cell(sweep)
    finished = cell.widget.get_by_role("progressbar")
    finished.wait_for(state="attached")
    cell.node.evaluate("node => node.scrollIntoView()")  # A view out of sight fetches nothing.
    expect(finished).to_have_attribute("aria-valuenow", re.compile("3[0-9]|40"))
    cell.node.evaluate("node => node.scrollIntoView()")
    lab.page.wait_for_timeout(600)
    save("tutorial-sweep", lab.page.screenshot(clip={"x": 0, "y": 0, "width": 1400, "height": 920}))
    cell.wait()
    lab.run("%cluster stop")


@contextlib.contextmanager
def opened(width, kernel=sys.executable):
    """A new notebook, whose kernel has that Python."""
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        server = Server(Path(folder, "jupyter"), Path(folder, "home"))
        try:
            argv = [kernel, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
            spec = {"argv": argv, "display_name": "Python 3", "language": "python"}
            (server.kernels / "python3").mkdir(parents=True)
            (server.kernels / "python3/kernel.json").write_text(json.dumps(spec))
            browser = playwright.chromium.launch(executable_path=chromium_path(playwright))
            lab = Lab(browser, server, width=width, height=1300, scale=1.5)
            lab.use_notebook("digits.ipynb")
            yield lab
        finally:
            server.stop()
            if record := server.cluster("default"):
                shut_down(record, "the pictures were taken")


def on_a_laptop():
    with contextlib.closing(Machines(["gpu-box"])) as machines:
        machines["gpu-box"]
        laptop = machines.laptop
        words = sys.executable, "-m", __spec__.name, "--kernel", laptop.interpreter
        assert laptop.start(*words, env={"PYTHONPATH": str(ROOT)}).wait() == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("tutorial", "views"))
    parser.add_argument("--kernel", help=argparse.SUPPRESS)
    options = parser.parse_args()
    expect.set_options(timeout=300_000)
    os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 - or the browser starves the trials
    if options.kernel:
        with opened(1000, options.kernel) as lab:
            tutorial_pictures(lab)
        return
    if options.only != "views":
        on_a_laptop()
    if options.only != "tutorial":
        with opened(1400) as lab:
            lab.run(SET_UP)
            sweep_picture(lab)
            cluster_pictures(lab)


if __name__ == "__main__":
    main()
