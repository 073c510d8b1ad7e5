"""The first two notebooks, from top to bottom."""

import pytest

from tests.harness import run_notebook_file

pytestmark = pytest.mark.long


def outputs_of(document, opening):
    return next(
        cell.outputs
        for cell in document.cells
        if opening in cell.source and cell.cell_type == "code"
    )


def result_of(document, opening):
    outputs = outputs_of(document, opening)
    return next(o.data["text/plain"] for o in outputs if o.output_type == "execute_result")


def stderr_of(document):
    outputs = (output for cell in document.cells for output in cell.get("outputs", ()))
    return "".join(output.text for output in outputs if output.get("name") == "stderr")


def test_the_quickstart_streams_a_plot_and_leaves_the_fitted_model(home, tmp_path):
    document = run_notebook_file("01-quickstart.ipynb", home, tmp_path)
    training = outputs_of(document, "%%remote")
    assert "epoch 30: accuracy 0.9" in "".join(output.get("text", "") for output in training)
    assert sum("image/png" in output.get("data", {}) for output in training) == 1
    assert float(result_of(document, "model.predict")) > 0.95
    assert stderr_of(document) == ""


def test_jobs_and_actors_build_a_recogniser(shared_home, tmp_path):
    document = run_notebook_file("02-jobs-and-actors.ipynb", shared_home, tmp_path)
    assert float(result_of(document, "training.pull()")) > 0.97
    assert result_of(document, ".served()") == "460"
    assert stderr_of(document) == ""
