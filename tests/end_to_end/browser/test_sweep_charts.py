"""Several objectives, inherited trials and comparisons, over real sweeps."""

import csv

import pytest

from tests.end_to_end.browser.lab import expect

TRADE_OFF = """%%tune {name} --metric accuracy,latency --mode max,min
size = tune.grid_search([1, 2, 3, 4])
tune.report(accuracy=[0.5, 0.4, 0.7, 0.9][size - 1], latency=10 * size)
"""
SLOPE = """%%tune {name} --metric loss --mode min --seed 0 {flags}
rate = tune.uniform({low}, 2)
print("ran at", rate)
tune.report(loss=rate)
"""
FLAKY = """%%tune {name} --metric loss --mode min
import os, time
hard = tune.grid_search([0, 1])
assert not hard or os.path.exists("{name}-mended")
while hard and not os.path.exists("{name}-go"):
    time.sleep(0.05)
tune.report(loss=-hard)
"""


def test_the_pareto_front_is_drawn_and_listed_first(notebook, theme, name):
    cell = notebook.run(TRADE_OFF.format(name=name))
    assert notebook.run(f"print(*{name}.pareto.index)").printed == "3 2 0\n"
    expect(cell.widget.locator("header")).to_contain_text("3 trials on the Pareto front")
    plot = cell.widget.get_by_label("accuracy against latency: 4 points, 3 on the front")
    expect(plot).to_have_attribute("aria-busy", "false")
    assert cell.trials == [3, 2, 0, 1]
    expect(cell.widget.get_by_role("grid").get_by_label("on the Pareto front")).to_have_count(3)

    cell.widget.get_by_label("Objective on the vertical axis").select_option("latency")
    cell.widget.get_by_label("Filter trials").fill("front = false")
    expect(cell.widget.get_by_label("latency against accuracy: 1 point, 0 on")).to_be_visible()


def test_a_range_is_widened_from_its_edge_and_the_two_runs_are_compared(notebook, theme, name):
    first = notebook.run(SLOPE.format(name=name, flags="--samples 30", low=1))
    expect(first.widget).to_contain_text("The best values lie at the low end of rate.")

    second = notebook.run(SLOPE.format(name=name, flags=f"--samples 5 --from {name}", low=0))
    second.find_again()
    expect(second.widget).to_contain_text("5 of 5 new trials · 30 inherited")
    second.widget.get_by_label("Filter trials").fill("inherited #7")
    second.row(7).click()
    expect(second.widget.get_by_label("Details of trial 7")).to_contain_text("ran at 1.")

    code = f"import ipyray; both = ipyray.compare('{name}:1', {name})"
    bests = notebook.run(f"{code}; print(*both.summary.best)").printed.split()
    cell = notebook.run("both")
    cell.find_again()
    sweeps = cell.widget.get_by_label("Sweeps").get_by_role("listitem")
    expect(sweeps).to_contain_text([f"best loss {float(best):#.4g}" for best in bests])
    expect(cell.widget.get_by_label("65 scores of loss")).to_have_attribute("aria-busy", "false")
    expect(cell.widget.get_by_label("loss of 65 trials against rate")).to_be_visible()
    cell.widget.get_by_label("Filter trials").fill(f'sweep = "{name}:2" trial = 33')
    cell.widget.locator("[data-key^=t33]").click()
    expect(cell.widget.get_by_label(f"Details of trial 33 of {name}:2")).to_contain_text("ran at")
    with notebook.page.expect_download() as download:
        cell.button("Export as CSV").click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        rows = [(row["sweep"], row["trial"]) for row in csv.DictReader(file)]
    assert (len(rows), rows[29:31]) == (65, [(f"{name}:1", "29"), (f"{name}:2", "0")])


@pytest.mark.long
def test_a_comparison_follows_a_sweep_whose_failed_trial_is_retried(notebook, name):
    notebook.run(SLOPE.format(name=f"{name}_old", flags="--samples 2", low=1))
    cell = notebook.run(FLAKY.format(name=name))
    (notebook.server.root / f"{name}-mended").touch()
    cell.button("Retry the failed trials").click()
    expect(cell.button("1 running")).to_be_visible()

    both = notebook.run(f"import ipyray; ipyray.compare({name}, {name}_old)")
    both.find_again()
    expect(both.button("1 running")).to_be_visible()
    (notebook.server.root / f"{name}-go").touch()
    expect(both.widget.get_by_label("Sweeps")).to_contain_text("2 of 2 trials donebest loss -1")
    expect(both.saved_view).to_contain_text("Best loss -1 in trial 1")
