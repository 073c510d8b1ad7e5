"""What is done with a sweep once it has run."""

BODY = """
import os, pathlib, random
act = tune.choice([abs, lambda x: -x])
rate = tune.trial().suggest_float("rate", 1, 2)
made = [act(rate), random.random(), seed, config["width"]]
pid = os.getpid()
pathlib.Path(tune.get_context().get_trial_dir(), "made").write_text(str(made))
tune.report(loss=made[0])
made"""


def test_a_trial_runs_again_on_the_cluster_and_its_variables_come_home(notebook):
    notebook.run(
        "import os, random\nfrom ipyray import tune\nspace = {'width': tune.randint(1, 99)}"
    )
    notebook.run(f"%%tune past --metric loss --mode min --samples 2 --seeds 2 --space space{BODY}")
    notebook.run("had = (past.best.directory / 'made').read_text()\nstate = random.getstate()")
    for again in (f"%%remote --trial $past.best{BODY}", "past.best.replay(remote=True)"):
        notebook.run("made = pid = None")
        cell = notebook.run(again)
        assert (cell.result, cell.stdout, cell.stderr) == (notebook.value("had"), "", "")
        notebook.run(
            "assert str(made) == had and pid != os.getpid() and random.getstate() == state"
        )
    assert notebook.value("[name for name in globals() if '__ipyray_' in name]") == []
    notebook.run("""%%remote --trial $past.best
def pick():
    return dict(act=tune.choice([abs, lambda x: -x]))
pick()""")
    assert notebook.value("pick()['act'](1.5) == past.best.config['act'](1.5)")
    assert "it takes a trial" in notebook.attempt("%%remote --trial $past\n1").stderr


def test_failed_trials_are_retried_and_runs_are_deleted(notebook):
    cell = (
        "%%tune brief --mode min --fresh\nx = tune.grid_search([1, 2])\nx == 1 or open('late')\nx"
    )
    notebook.run(cell), notebook.run(cell)
    notebook.run("open('late', 'w').close()\nassert brief.retry() == [brief[1]]\nbrief.wait()")
    assert notebook.value("list(brief.trials.state)") == ["done", "done"]
    notebook.run("listed = %tune brief\nassert listed['size'].str.endswith(' KB').all()")
    assert "Deleted run 1 of `brief`" in notebook.run("%tune delete brief --run 1").stdout
    assert notebook.value("ipyray.load_sweep('brief', 1).best == brief.best")
    rows = "ipyray.sweeps.remote.client().rows('sweeps')"  # other notebooks' too
    shown = f"('brief', {notebook.path!r}) in [(r['name'], r['owner']['notebook']) for r in {rows}]"
    assert notebook.value(shown)
    notebook.run("%tune delete brief")
    assert "deleted" in notebook.fails("brief.trials", "ObjectLost").message
    assert "no sweep" in notebook.run("%tune brief").stdout
    assert not notebook.value(shown)
