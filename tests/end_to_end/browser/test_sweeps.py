"""The trial table over real sweeps."""

import csv
import io
import json
import statistics
import subprocess
import sys
import time

import pytest
from PIL import Image

from tests.end_to_end.browser.lab import expect, wait_until

# Stretches ipywidgets' polls for a model past its deadline, as a busy page does.
SLOW_POLLS = """
if (sessionStorage.slowPolls) {
    delete sessionStorage.slowPolls;
    const later = setTimeout;
    const isPoll = () => new Error().stack.includes("get_model");
    window.setTimeout = (run, delay, ...rest) =>
        later(run, delay === 100 && isPoll() ? 2500 : delay, ...rest);
}"""
# A trial reports each time that the test makes a file, so the test knows when it did.
GATED = """%%tune {name} --metric loss --mode min --concurrency 2 {flags}
import pathlib, time
rate = tune.grid_search([1, 2, 3])
for step in range(1, 8):
    while not any(pathlib.Path().glob(f"{name}-[{{step}}-9]")):
        time.sleep(0.01)
    tune.report(loss=rate * 100 - step)
"""
WIDE = """%%tune {name} --metric loss --mode min --samples 24 --seeds 2 --seed 0
from IPython.display import SVG, display
kind, rate, depth = tune.choice(["a", "b"]), tune.uniform(0, 1), tune.randint(1, 9)
print("first line" + 30_000 * ".")
display(SVG('<svg xmlns="http://www.w3.org/2000/svg" width="40" height="30"/>'))
for step in (1, 2):
    others = {{f"m{{n}}": n * step + seed for n in range(44)}}
    tune.report(loss=100 * (kind == "b") + rate / step, **others, note=f"seed {{seed}}")
"""
MARKED = {"Light": (0xF0, 0x65, 0x0F), "Dark": (0xFF, 0x8A, 0x3D)}
DRAWN_WIDTH = """async chart => {
    const image = new Image();
    image.src = getComputedStyle(chart).backgroundImage.slice(5, -2);
    await image.decode();
    return image.naturalWidth;
}"""
# The time at which the row shows `loss` and the canvas is no longer as it was `before`.
SHOWN_AT = """async ([row, loss, canvas, before]) => {
    const began = performance.now();
    const late = () => performance.now() - began > 60000;
    const tick = () => new Promise(done => setTimeout(done, 20));
    while (row.querySelector("b").textContent != loss && !late()) await tick();
    while (canvas.toDataURL() === before && !late()) await tick();
    return Date.now() / 1000;
}"""


def allow(lab, name, step):
    (lab.server.root / f"{name}-{step}").touch()


def marked_pixels(plot, theme):
    colours = Image.open(io.BytesIO(plot.screenshot())).convert("RGB").getcolors(1 << 20)
    return sum(count for count, colour in colours if colour == MARKED[theme])


def start(lab, name, flags=""):
    """The cell of a sweep whose two running trials have reported once."""
    allow(lab, name, 1)
    cell = lab.start_cell(GATED.format(name=name, flags=flags))
    cell.widget.scroll_into_view_if_needed()  # out of sight, it is not updated
    expect(cell.button("2 running")).to_be_visible()
    expect(curves_of(cell)).to_have_attribute("aria-label", "2 learning curves of loss")
    expect(curves_of(cell)).to_have_attribute("aria-busy", "false")
    return cell


def curves_of(cell):
    return cell.widget.locator(".ir-plot").first


@pytest.fixture
def waiting(notebook, name):
    yield (cell := start(notebook, name))
    allow(notebook, name, 7)
    cell.wait()


@pytest.fixture
def background(notebook, name):
    yield start(notebook, name, "--bg").wait()
    allow(notebook, name, 7)
    notebook.run(f"{name}.wait()")


def test_a_waiting_sweep_is_live_and_a_trial_stops_from_its_button(notebook, waiting, name):
    assert waiting.trials == [0, 1]
    allow(notebook, name, 2)
    expect(waiting.row(1).locator("b")).to_have_text("198")

    waiting.button("Stop trial 0").click()
    expect(waiting.row(0)).to_contain_text("stopped")
    expect(waiting.button("2 running")).to_be_visible()
    assert not waiting.finished

    allow(notebook, name, 7)
    waiting.wait()
    expect(waiting.widget.locator("header")).to_contain_text("best loss 193 trial 1")
    assert notebook.run(f"print(*{name}.trials.state)").printed == "stopped done done\n"


def test_every_metric_picture_and_line_of_output_can_be_reached(notebook, name):
    cell = notebook.run(WIDE.format(name=name))
    expect(cell.button("48 done")).to_be_visible()
    with notebook.page.expect_download() as download:
        cell.button("Export as CSV").click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        row = list(csv.DictReader(file))[5]
    assert [row[key] for key in ("config", "seed", "m43", "note")] == ["2", "1", "87", "seed 1"]

    box = cell.widget.get_by_label("Filter trials")
    cell.button("Importance").click()
    expect(cell.widget.get_by_role("listitem").first).to_have_text("kind100%")
    box.fill("kind = a")
    expect(cell.widget.get_by_role("listitem").first).to_have_text("rate100%")

    cell.button("By trial").click()
    box.fill("config = 2 m43 > 86")
    expect(cell.widget.locator("[data-key]")).to_have_count(1)
    cell.button("Columns").click()
    cell.widget.get_by_label("note", exact=True).check()
    expect(cell.row(5)).to_contain_text("seed 1")
    cell.widget.get_by_label("Metric of the curves").select_option("m7")
    expect(curves_of(cell)).to_have_attribute("aria-label", "1 learning curve of m7")
    cell.button("Slice").click()
    expect(cell.widget.get_by_label("loss of 1 trial against kind and rate")).to_be_visible()
    cell.button("Further dimensions").click()
    expect(cell.widget.get_by_label("loss of 1 trial against depth")).to_be_visible()

    cell.row(5).click()
    details = cell.widget.get_by_label("Details of trial 5")
    expect(details.get_by_role("listitem")).to_have_count(3 + 46)
    expect(details).to_contain_text(f"or print {name}[5].output")
    assert details.locator("img").evaluate("i => i.decode().then(() => i.naturalWidth)") == 40
    cell.button("Show all").click()
    expect(details.locator("pre")).to_contain_text("first line")


@pytest.mark.long
def test_the_selected_trial_is_marked_as_its_curve_grows(notebook, theme, waiting, name):
    curves = curves_of(waiting)
    assert marked_pixels(curves, theme) == 0
    waiting.row(1).click()
    wait_until(lambda: marked_pixels(curves, theme) > 0, "the marked point")
    allow(notebook, name, 6)
    wait_until(lambda: marked_pixels(curves, theme) > 200, "the marked curve")
    expect(curves).to_have_attribute("aria-label", "2 learning curves of loss; trial 1 is marked")


@pytest.mark.long
def test_new_rows_keep_the_order_the_filter_and_the_selection(notebook, waiting, name):
    for _ in ("ascending", "descending"):
        waiting.button("rate").click()
    waiting.widget.get_by_label("Filter trials").fill("rate < 3")
    waiting.row(1).click()
    allow(notebook, name, 7)
    expect(waiting.button("3 done")).to_be_visible()
    assert waiting.trials == [1, 0]
    expect(waiting.row(1)).to_have_attribute("aria-selected", "true")


@pytest.mark.long
def test_a_report_reaches_its_row_and_curve_within_a_second(notebook, waiting, name):
    row = waiting.row(1).element_handle()
    canvas = curves_of(waiting).locator("canvas").first.element_handle()
    delays = []
    for step in range(2, 7):
        before = canvas.evaluate("canvas => canvas.toDataURL()")
        began = time.time()
        allow(notebook, name, step)
        delays.append(notebook.page.evaluate(SHOWN_AT, [row, 200 - step, canvas, before]) - began)
    print("Seconds from a report to its row and curve:", *(f"{delay:.2f}" for delay in delays))
    # A loaded machine can hold up any one of them.
    assert statistics.median(delays) < 1
    assert max(delays) < 60


def reload(lab, cell):
    lab.save()
    lab.reload()
    cell.find_again()
    expect(cell.row(0)).to_contain_text("99")


@pytest.mark.long
def test_a_background_sweep_is_live_after_a_reload(notebook, theme, background, name):
    reload(notebook, background)
    sweeps = notebook.section("Sweeps")
    expect(sweeps).to_contain_text(f"{name}running")
    sweeps.get_by_label(f"Trials of {name}").click()
    allow(notebook, name, 2)
    expect(sweeps.locator("[data-key=t0]")).to_contain_text("98")
    expect(background.row(0)).to_contain_text("98")
    sweeps.get_by_label(f"Trials of {name}").click()


@pytest.mark.long
def test_a_sweep_that_ends_after_a_reload_is_saved_as_it_ended(notebook, background, name):
    reload(notebook, background)
    allow(notebook, name, 7)
    wait_until(lambda: f"Sweep {name}: done" in json.dumps(background.outputs), "the static view")


@pytest.mark.long
def test_a_sweep_that_ends_after_a_restart_of_the_kernel_is_saved_as_it_ended(notebook, name):
    cell = start(notebook, name, "--bg").wait()
    notebook.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    allow(notebook, name, 7)
    expect(cell.widget.locator("header")).to_contain_text("best loss 93 trial 0")
    wait_until(lambda: f"Sweep {name}: done" in json.dumps(cell.outputs), "the static view", 20)
    assert "Best loss 93 in trial 0" in notebook.save().read_text()


@pytest.mark.long
@pytest.mark.parametrize("saved", ["with its output", "without it"])
def test_the_table_is_live_after_a_reload_while_its_cell_waits(notebook, name, saved):
    cell = start(notebook, name)
    if saved == "without it":
        notebook.command("notebook:clear-cell-output")
    notebook.save()
    notebook.reload()
    cell.find_again()
    allow(notebook, name, 2)
    expect(cell.row(0)).to_contain_text("98")
    cell.button("Stop trial 0").click()
    allow(notebook, name, 7)
    expect(cell.button("2 done")).to_be_visible()
    wait_until(lambda: f"Sweep {name}: done" in json.dumps(cell.outputs), "the static view")
    expect(cell.widget).to_have_count(1)


@pytest.mark.long
def test_a_sweep_is_paused_resumed_and_extended_from_its_buttons(notebook, background, name):
    background.button(f"Pause sweep {name}").click()
    background.button(f"Resume sweep {name}").click()
    allow(notebook, name, 7)
    expect(background.button("3 done")).to_be_visible()
    background.widget.get_by_label("Samples to add").fill("1")
    background.button(f"Add samples to sweep {name}").click()
    expect(background.widget.get_by_role("progressbar")).not_to_have_attribute("aria-valuemax", "3")


@pytest.mark.long
def test_a_widget_whose_model_comes_between_two_polls_is_drawn_all_the_same(notebook):
    cell = notebook.run("%cluster nodes")
    notebook.save()
    notebook.page.add_init_script(SLOW_POLLS)
    notebook.page.evaluate("sessionStorage.slowPolls = 'once'")
    notebook.reload()
    cell.find_again()
    expect(cell.widget.get_by_role("grid", name="Nodes")).to_contain_text("head")


@pytest.mark.long
def test_the_panel_is_live_after_a_reload_while_the_cell_still_waits(notebook):
    allow(notebook, "held", 1)
    cell = notebook.start_cell(GATED.format(name="held", flags=""))
    expect(cell.row(0)).to_contain_text("99")
    notebook.save()

    notebook.reload()
    sweeps = notebook.section("Sweeps")
    sweeps.get_by_label("Trials of held").click()
    allow(notebook, "held", 2)
    expect(sweeps.locator("[data-key=t0]")).to_contain_text("98")
    allow(notebook, "held", 7)
    expect(sweeps.get_by_role("button", name="3 done")).to_be_visible()
    sweeps.get_by_label("Trials of held").click()


@pytest.mark.long
def test_a_saved_notebook_shows_the_final_view_with_no_kernel_and_as_html(
    notebook, tmp_path, request
):
    empty = notebook.save().stat().st_size
    cell = notebook.run(
        "%%tune thousand --metric loss --mode min --samples 1000 --seed 0\n"
        "lr = tune.loguniform(1e-3, 1)\n"
        "for step in (1, 2, 3):\n"
        "    tune.report(loss=lr / step)"
    )
    expect(cell.button("1,000 done")).to_be_visible()
    expect(cell.saved_view).to_be_hidden()
    best = notebook.run("print(thousand.best.number)").printed.strip()
    path = notebook.save()
    added = path.stat().st_size - empty
    print(f"Bytes that 1,000 trials add to the file: {added:,}")
    assert added < 300_000
    assert notebook.server.cluster("default").token not in path.read_text()

    def check(page, sanitized=False):
        view = page.locator(".ipyray-saved:visible")
        expect(view).to_contain_text("Sweep thousand: done")
        expect(view.locator("tr").nth(1).locator("td").first).to_have_text(f"* {best}")
        expect(view).not_to_contain_text("running")
        expect(view).not_to_contain_text("<")
        expect(view.get_by_text("This export was sanitized")).to_be_visible(visible=sanitized)
        assert sanitized or view.locator(".chart").first.evaluate(DRAWN_WIDTH) == 640
        expect(page.get_by_text("widget").locator("visible=true")).to_have_count(0)

    # A copy keeps the signature that makes it trusted. An edited one is not trusted.
    # While its cluster runs, a trusted one is live, so this one is told that it has gone.
    saved = path.read_text()
    gone = {"problem": {"kind": "gone", "message": "It has ended."}}
    request.addfinalizer(notebook.reload)
    request.addfinalizer(notebook.page.unroute_all)
    notebook.page.route("**/changes?*", lambda route: route.fulfill(body=json.dumps(gone) + "\n"))
    notebook.reload()
    copies = {"copy.ipynb": saved, "edited.ipynb": saved.replace("1e-3", "0.001")}
    for (name, text), theme in zip(copies.items(), ("Dark", "Light"), strict=True):
        notebook.set_theme(theme)
        (notebook.server.root / name).write_text(text)
        notebook.command("docmanager:open", path=name, kernelPreference={"shouldStart": False})
        notebook.page.wait_for_function(
            "n => jupyterapp.shell.currentWidget.context?.path == n", arg=name
        )
        check(notebook.page)
        notebook.command("application:close")
    # ipywidgets itself fails on any notebook that is opened with no kernel.
    notebook.complaints = [text for text in notebook.complaints if "jupyterlab-manager" not in text]

    export = [sys.executable, "-m", "nbconvert", "--to=html", f"--output-dir={tmp_path}", path]
    offline = notebook.context.browser.new_context(offline=True)
    page = offline.new_page()
    page.route("http*://**", lambda route: route.abort())
    for flags in ([], ["--sanitize-html"]):
        subprocess.run([*export, *flags], check=True, capture_output=True, timeout=120)
        page.goto((tmp_path / "shared.html").as_uri())
        check(page, sanitized=bool(flags))
    offline.close()
