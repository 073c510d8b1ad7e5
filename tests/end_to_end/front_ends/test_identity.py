"""A notebook's names in each front end. VS Code and the hub's spawner are stood in for by what
they give a kernel; papermill, nbconvert and `jupyter execute` are real.
"""

import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import nbformat
import pytest

COUNTER = "%%actor counter\ndef owner(): return {!r}"
SWEEP = "%%tune fit --mode min --samples 2 --seed 0\ntune.uniform(0, 1)"
TELL = """
%load_ext ipyray
from ipyray import session
open({file!r}, "w").write(session.current().notebook)
"""


def in_vs_code(notebook, path):
    """As its start-up code, which stays out of the history."""
    code = f"__vsc_ipynb_file__ = {json.dumps(str(path))}"
    notebook.client.execute(code, store_history=False, reply=True, timeout=60)
    notebook.run("%load_ext ipyray\n%reset -f\nimport ipyray")
    return notebook


def session_name(folder):
    return str(folder / f"work-{uuid.uuid4()}.ipynb")


@pytest.mark.long
def test_vs_code_finds_its_work_after_a_restart(open_notebook, shared_home, tmp_path):
    def start(name):
        kernel = open_notebook(shared_home, tmp_path, path=session_name(tmp_path), load=False)
        return in_vs_code(kernel, tmp_path / name)

    first = start("work.ipynb")
    first.run(COUNTER.format("first"))
    first.manager.shutdown_kernel()
    assert start("work.ipynb").value("ipyray.get('counter').owner()") == "first"
    start("other.ipynb").fails("ipyray.get('counter')", "IpyrayError")


@pytest.mark.long
def test_two_users_of_a_hub_have_their_own_names(open_notebook, shared_home, tmp_path):
    def start(user):
        return open_notebook(shared_home, tmp_path, env={"JUPYTERHUB_USER": user})

    first = start("one")
    first.run(COUNTER.format("one"))
    first.manager.shutdown_kernel()
    second = start("two")
    assert "user one" not in second.fails("ipyray.get('counter')", "IpyrayError").message
    second.run(COUNTER.format("two"))
    assert start("one").value("ipyray.get('counter').owner()") == "one"


@pytest.mark.long
@pytest.mark.parametrize("front_end", ["hub", "VS Code", "VS Code on a server"])
def test_a_sweep_under_the_first_releases_identity_is_found(
    open_notebook, shared_home, tmp_path, front_end
):
    path = str(tmp_path / "work.ipynb")
    stored, options = {
        "hub": (path, {"path": path, "env": {"JUPYTERHUB_USER": "one"}}),
        "VS Code": (str(tmp_path), {"env": {"JPY_SESSION_NAME": ""}}),
        "VS Code on a server": (session_name(tmp_path), {"path": session_name(tmp_path)}),
    }[front_end]
    old = open_notebook(shared_home, tmp_path)
    old.run(f"%config Ipyray.notebook = {stored!r}")
    old.run(SWEEP)
    best = old.value("fit.best.score")

    new = open_notebook(shared_home, tmp_path, **options)
    if front_end != "hub":
        in_vs_code(new, path)
    assert new.value("ipyray.get('fit').best.score") == best
    assert "has run already" in new.run(SWEEP).stdout
    new.run(SWEEP.replace("0, 1", "5, 6"))
    assert new.run("runs = %tune\nlist(runs.run)").result == "[1, 2]"
    assert new.value("ipyray.load_sweep('fit', 1).best.score") == best
    assert old.run("runs = %tune\nlen(runs)").result == "1"
    new.run("%tune delete fit")
    assert "no sweep" in old.run("%tune").stdout


def test_a_renamed_notebook_is_told_how_to_reach_its_work(notebook, tmp_path):
    old, new = tmp_path / "old.ipynb", tmp_path / "new.ipynb"
    advice = f"%config Ipyray.notebook = {str(old)!r}"
    old.write_text(SWEEP)
    try:
        notebook.run(advice)
        notebook.run("%%remote --keep rows\nrows = [1, 2]")
        old.rename(new)
        joined = notebook.run(f"%config Ipyray.notebook = {str(new)!r}\n%cluster start").stdout
        assert f"{old}, which no longer exists, has `rows`." in joined
        assert advice in joined
        assert advice in notebook.fails("ipyray.get('rows')", "IpyrayError").message
        notebook.run(advice)
        assert notebook.value("ipyray.get('rows').get()") == [1, 2]
    finally:
        notebook.run("%config Ipyray.notebook = ''")


@pytest.mark.long
def test_a_renamed_notebook_is_told_of_its_sweeps(open_notebook, shared_home, tmp_path):
    old, new, unrelated = (tmp_path / f"{name}.ipynb" for name in ("old", "new", "unrelated"))
    old.write_text(SWEEP)
    unrelated.write_text("{}")
    first = open_notebook(shared_home, tmp_path, path=str(old))
    first.run(SWEEP)
    first.manager.shutdown_kernel()
    old.rename(new)

    advice = f"%config Ipyray.notebook = {str(old)!r}"
    other = open_notebook(shared_home, tmp_path, path=str(unrelated))
    assert "renamed" not in other.run("%cluster start").stdout
    second = open_notebook(shared_home, tmp_path, path=str(new))
    assert advice in second.run("%cluster start").stdout
    assert advice in second.run("%tune fit").stdout
    assert advice in second.fails("%%tune fit --resume\npass", "IpyrayError").message
    assert advice in second.run(SWEEP).stdout
    second.run(advice)
    assert "has run already" in second.run(SWEEP).stdout


@pytest.fixture
def report(tmp_path):
    """A notebook in a subfolder, which writes its identity beside itself."""
    (folder := tmp_path / "reports").mkdir()
    cell = nbformat.v4.new_code_cell(TELL.format(file=str(folder / "identity")))
    kernel = {"name": "python3", "display_name": "Python", "language": "python"}
    document = nbformat.v4.new_notebook(cells=[cell], metadata={"kernelspec": kernel})
    nbformat.write(document, folder / "daily.ipynb")
    return folder / "daily.ipynb"


@pytest.mark.long
@pytest.mark.parametrize(
    "command",
    [
        "papermill reports/daily.ipynb out.ipynb",
        "papermill --cwd reports -p like other.ipynb reports/daily.ipynb out.ipynb",
        "jupyter nbconvert --to html --execute reports/daily.ipynb",
        "jupyter execute reports/daily.ipynb",
    ],
)
def test_a_run_from_the_command_line_has_the_notebooks_identity(report, home, tmp_path, command):
    pytest.importorskip("papermill")
    folder = Path(sys.executable).parent
    variables = {"PATH": f"{folder}:{os.environ['PATH']}", "IPYRAY_HOME": str(home)}
    inherited = {name: it for name, it in os.environ.items() if not name.startswith("JPY_")}
    done = subprocess.run(
        command.split(), cwd=tmp_path, env=inherited | variables, capture_output=True, timeout=200
    )
    assert done.returncode == 0, done.stderr.decode()
    assert report.with_name("identity").read_text() == str(report)


@pytest.mark.long
def test_a_notebook_that_another_runs_does_not_take_its_identity(report, open_notebook, tmp_path):
    pytest.importorskip("papermill")
    caller, written = open_notebook(folder=tmp_path, load=False), report.with_name("identity")
    caller.run(f"!{sys.executable} -m papermill reports/daily.ipynb out.ipynb")
    assert written.read_text() == str(report)
    caller.run("import papermill\npapermill.execute_notebook('reports/daily.ipynb', 'out.ipynb');")
    assert written.read_text() == str(tmp_path)
