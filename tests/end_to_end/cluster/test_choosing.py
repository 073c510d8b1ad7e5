"""Which cluster a notebook uses when its cells name none."""

import os

import pytest

from ipyray_runtime.registry.choices import Choice, ChoiceKeys
from ipyray_runtime.registry.processes import ProcessId
from tests.harness import command

NAME = "ipyray.cluster().name"


@pytest.fixture
def choose(home, monkeypatch):
    """Does for a notebook what the panel does."""
    monkeypatch.setenv("IPYRAY_HOME", str(home))
    return lambda notebook, choice: ChoiceKeys("", notebook.path).write(choice)


@pytest.mark.long
def test_a_new_kernel_rejoins_its_notebooks_cluster(open_notebook):
    notebook = open_notebook()
    notebook.run("%cluster start small --cpus 1")
    notebook.run("%%actor counter\ncount = 7")
    notebook.restart(kill=True)
    assert notebook.value("ipyray.get('counter').count") == 7
    assert notebook.cluster("default") is None
    assert "Started cluster `default`" in notebook.run("%cluster start").stdout


@pytest.mark.long
def test_the_setting_wins_over_the_last_cluster_and_the_panel_over_both(open_notebook, choose):
    notebook = open_notebook()
    notebook.run("%cluster start small --cpus 1")
    notebook.restart()
    notebook.run("%config Ipyray.cluster = 'default'")
    assert notebook.value(NAME) == "default"
    choose(notebook, Choice("small", pending=True))
    assert "Joined cluster `small`" in notebook.run("%%remote\nx = 1").stdout
    assert notebook.run("%%remote\nx = 1").stdout == ""
    notebook.restart()
    assert "Rejoined cluster `small`" in notebook.run("%cluster start").stdout


@pytest.mark.long
def test_a_last_cluster_that_has_ended_is_named_and_not_started(open_notebook, home):
    notebook = open_notebook()
    notebook.run("%cluster start small --cpus 1")
    notebook.restart()
    command(home, "stop", "small")
    told = notebook.run("%%remote\nx = 1").stdout
    assert "`small`, which this notebook last used, has ended" in told
    assert "Started cluster `default`" in told


def test_a_cell_waits_for_the_panels_start_and_does_not_replace_it(open_notebook, choose):
    notebook = open_notebook()
    choose(notebook, Choice("big", pending=True, starter=ProcessId.of(os.getpid())))
    cell = notebook.submit("%%remote\nx = 1")
    notebook.wait_until(lambda: "Waiting for cluster `big`" in cell.stdout)
    choose(notebook, None)
    assert "`big` did not start" in notebook.finish(cell).message
    assert notebook.cluster("default") is None


@pytest.mark.long
def test_a_restart_is_refused_in_the_callers_words_and_then_has_nodes(open_notebook):
    notebook, other = open_notebook(), open_notebook()
    notebook.run("%cluster start --cpus 1")
    other.run("%%remote --keep value\nvalue = 1")
    python = notebook.fails("ipyray.restart()", "IpyrayError").message
    magic = notebook.fails("%cluster restart", "IpyrayError").message
    assert python.endswith("the kept value `value`\nAdd force=True to stop it all the same.")
    assert magic.endswith("the kept value `value`\nAdd -f to stop it all the same.")
    assert notebook.value("list(ipyray.restart(force=True).nodes().state)") == ["alive"]
