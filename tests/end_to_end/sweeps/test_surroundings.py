"""A sweep and what lies around its trials: the environment, shared files and kept values."""

import pytest

pytestmark = pytest.mark.long


def test_a_variable_that_trials_read_identifies_the_run(notebook):
    cell = """%%tune fined --mode min
everything = dict(os.environ)
tune.grid_search([1, 2]) + float(os.getenv("SWEEP_PENALTY", 0))"""
    notebook.run("import os")
    notebook.run(cell)
    notebook.run("%env SWEEP_UNREAD=1")
    assert "has run already" in notebook.run(cell).stdout
    notebook.run("%env SWEEP_PENALTY=100")
    assert "the environment variable `SWEEP_PENALTY` changed" in notebook.run(cell).stdout
    assert notebook.value("fined.best.score") == 101
    notebook.run("del os.environ['SWEEP_PENALTY'], os.environ['SWEEP_UNREAD']")
    assert "run 1 of `fined` has run already" in notebook.run(cell).stdout
    assert notebook.value("fined.best.score") == 1


def test_warnings_come_under_the_cell_and_kept_values_stay_linked(notebook):
    told = notebook.run("""%%tune shared --mode max --stop training_iteration=1 --keep model,opt,b
model = [tune.grid_search([1, 2])]
opt = {"trains": model}
open("best.txt", "w").close()
b = tune.report(score=model[0])""").stdout
    assert told.count("trials 0 and 1 both wrote best.txt") == 1
    assert told.count("could not store --keep b") == 1
    both = notebook.run("model, opt = shared.best.get(['model', 'opt'])")
    assert both.stdout == "" and notebook.value("[opt['trains'] is model, model]") == [True, [2]]
    assert "`model` shared objects with `opt`" in notebook.run("shared.best.get('model')").stdout


def test_a_variable_that_a_local_module_reads_on_import_counts(notebook):
    module = "import os\nRATE = os.getenv('SWEEP_RATE', '1')\ndef f(): os.getenv('SWEEP_UNUSED')"
    (notebook.folder / "rates.py").write_text(module)
    cell = "%%tune rated --mode min\nfloat(rates.RATE)"
    notebook.run("import rates")
    notebook.run(cell)
    notebook.run("%env SWEEP_RATE=2\n%env SWEEP_UNUSED=1")
    assert ": the environment variable `SWEEP_RATE` changed" in notebook.run(cell).stdout
