"""Several objectives, inherited trials and budgets, from a notebook."""

import pytest

WIDENED = """%%tune wide --metric loss --mode min --search tpe --seed 1 --keep x {}
x = tune.uniform(0, {})
tune.report(loss=(x - 3) ** 2)"""


def test_several_objectives_have_a_front_and_no_best(notebook):
    notebook.run("""%%tune both --metric accuracy, latency --mode max,min --keep size
size = tune.grid_search([1, 2, 3])
waste = tune.grid_search([0, 1])
tune.report(accuracy=size, latency=size + waste)""")
    assert notebook.value("both.pareto[['size', 'waste']].values.tolist()") == [
        [3, 0],
        [2, 0],
        [1, 0],
    ]
    assert notebook.value("[both[n].get('size') for n in both.pareto.index]") == [3, 2, 1]
    assert "no single best" in notebook.fails("both.best", "IpyrayError").message


def test_a_widened_range_goes_on_from_the_last_run(notebook):
    notebook.run(WIDENED.format("--samples 14", 1))
    assert notebook.value("wide.edges") == {"x": "high"}
    told = notebook.run(WIDENED.format("", 4)).stdout
    assert "--from wide:1 would" in told and "no --samples" in told
    notebook.run(WIDENED.format("--from wide:1 --samples 3", 4))
    assert notebook.value("wide.trials.inherited.tolist()") == [True] * 14 + [False] * 3
    notebook.run("kept = wide[int(wide.trials.loss[:14].idxmin())]")
    assert notebook.value("kept.get('x') == kept.config['x']")
    assert "has run already" in notebook.run(WIDENED.format("--from wide --samples 3", 4)).stdout


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--metric a,b,c --mode max,min", "a mode for each"),
        ("--mode max,min --scheduler asha", "by one metric"),
        ("--mode min --from nowhere", "--from: there is no sweep called `nowhere`"),
        ("--mode min --samples unlimitd", "did you mean `unlimited`"),
        ("--mode min --resume --from x", "only a new run"),
    ],
)
def test_flags_that_cannot_work_are_refused(notebook, flags, said):
    assert said in notebook.attempt(f"%%tune refused {flags}\n1").stderr
