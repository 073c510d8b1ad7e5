from pathlib import Path
from types import SimpleNamespace

import pytest

from ipyray.session import notebook_identity
from ipyray.session.notebook_identity import NotebookIdentity, notebook_in, own_path

UUID = "0b9f3c1e-52aa-4d0e-9c1b-7f3a2e6d8c40"


@pytest.fixture(autouse=True)
def no_front_end(monkeypatch):
    for name in ("JPY_SESSION_NAME", "JPY_PARENT_PID", "JUPYTERHUB_USER"):
        monkeypatch.delenv(name, raising=False)


def shell(**variables):
    return SimpleNamespace(user_ns=variables, starting_dir="/project")


@pytest.mark.parametrize(
    ("environment", "variables", "expected"),
    [
        ({}, {}, "/project"),
        ({"JPY_SESSION_NAME": "/a/b.ipynb"}, {}, "/a/b.ipynb"),
        ({"JPY_SESSION_NAME": f"/a/b-{UUID}.ipynb"}, {}, "/a/b.ipynb"),
        ({"JPY_SESSION_NAME": f"b-jvsc-{UUID}{UUID}.ipynb"}, {}, "b.ipynb"),
        ({"JPY_SESSION_NAME": "/a/other.ipynb"}, {"__vsc_ipynb_file__": "/b.ipynb"}, "/b.ipynb"),
        ({}, {"__vsc_ipynb_file__": r"c:\Users\me\b.ipynb"}, r"c:\Users\me\b.ipynb"),
        ({}, {"__vsc_ipynb_file__": "Untitled-1.ipynb"}, "/project/Untitled-1.ipynb"),
        ({}, {"PAPERMILL_INPUT_PATH": "s3://bucket/b.ipynb"}, "s3://bucket/b.ipynb"),
        ({}, {"PAPERMILL_INPUT_PATH": "-"}, "/project"),
        # An output notebook that is opened and run again has that variable too.
        ({"JPY_SESSION_NAME": "/out.ipynb"}, {"PAPERMILL_INPUT_PATH": "/in.ipynb"}, "/out.ipynb"),
        ({"JPY_SESSION_NAME": "/b.ipynb", "JUPYTERHUB_USER": "one"}, {}, "/b.ipynb (user one)"),
    ],
)
def test_each_front_end_gives_the_path(monkeypatch, environment, variables, expected):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert NotebookIdentity().current(shell(**variables)) == expected


def test_the_identity_outlasts_a_reset():
    identity = NotebookIdentity()
    identity.look_at(shell(__vsc_ipynb_file__="/b.ipynb"))
    assert identity.current(shell()) == "/b.ipynb"


def test_a_file_keeps_a_name_that_looks_random(tmp_path):
    (file := tmp_path / f"report-{UUID}.ipynb").touch()
    assert notebook_identity.without_random_part(str(file)) == str(file)


def test_another_users_path_is_no_file_here(monkeypatch):
    monkeypatch.setenv("JUPYTERHUB_USER", "one")
    assert own_path("/b.ipynb (user one)") == own_path("/b.ipynb") == Path("/b.ipynb")
    assert own_path("/b.ipynb (user two)") is None
    assert own_path("/project (user one)") is None


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("python /env/bin/papermill in.ipynb out.ipynb", "in.ipynb"),
        ("python -m papermill -p source x.ipynb -k python3 in.ipynb -", "in.ipynb"),
        ("python -m papermill - out.ipynb", ""),
        ("python /env/bin/jupyter-nbconvert --output out.ipynb --execute in.ipynb", "in.ipynb"),
        ("python -m nbconvert --execute --output=out.ipynb in.ipynb", "in.ipynb"),
        ("python /env/bin/jupyter-execute in.ipynb", "in.ipynb"),
        ("python /env/bin/jupyter-execute a.ipynb b.ipynb", ""),
        ("python /env/bin/jupyter-lab in.ipynb", ""),
    ],
)
def test_a_runners_command_names_the_notebook(command, expected):
    assert notebook_in(command.split()) == expected
