"""The environment variables that trials read, and the files that they replace."""

import json
import os
from importlib.machinery import SourceFileLoader
from types import ModuleType

import pytest

from ipyray_runtime.gateway.sweeps import planning
from ipyray_runtime.protocol import sweeps_pb2 as spb

HELPERS = {"os": os, "name": "PENALTY"}


@pytest.fixture(autouse=True)
def surroundings(tmp_path, monkeypatch):
    monkeypatch.setenv("PENALTY", "secret value")
    monkeypatch.setenv("OTHER", "1")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


@pytest.mark.parametrize(
    ("code", "read"),
    [
        ("os.environ[name]", {"PENALTY"}),
        ("os.getenv(name)", {"PENALTY"}),
        ("name in os.environ", {"PENALTY"}),
        ("os.environb.get(name.encode())", {"PENALTY"}),
        ("os.environ.get('unset'.upper())", {"UNSET"}),
        ("os.getenv('RAY_JOB_ID')", set()),
        ("dict(os.environ), os.environ.copy(), list(os.environ.items())", set()),
        ("{key: os.environ[key] for key in sorted(os.environ)}", set()),
        ("dict(os.environ), os.environ[name]", {"PENALTY"}),
        ("list(os.environ), os.environ[name]", {"PENALTY"}),
        ("os.environ.copy()['PENALTY']", {"PENALTY"}),
        ("os.system('test -n \"$PENALTY\"')", {"PENALTY"}),
        ("os.environ[name]; 1 / 0", {"PENALTY"}),
    ],
)
def test_what_counts_as_a_read(rig, code, read):
    swept = rig(f"{code}\n1", variables=HELPERS).finish()
    found = set(swept.from_disk().status.variables_read)
    assert found & {"PENALTY", "OTHER", "UNSET", "RAY_JOB_ID"} == read
    assert "secret value" not in swept.run.journal.read_text()


def test_an_installed_librarys_import_does_not_count(rig):
    def load(path, variable):
        loader = SourceFileLoader("module", path)
        loader.get_code = lambda _: compile(f"import os; os.getenv({variable!r})", path, "exec")
        loader.exec_module(ModuleType("module"))

    modules = [(pytest.__file__, "OTHER"), ("/project/settings.py", "PENALTY")]
    source = "for module in modules: load(*module)\n1"
    swept = rig(source, variables={"load": load, "modules": modules}).finish()
    assert {"OTHER", "PENALTY"} & set(swept.run_state.status.variables_read) == {"PENALTY"}


@pytest.mark.parametrize(
    ("then", "now", "is_new"),
    [
        ({"PENALTY": "a"}, {"PENALTY": "a", "OTHER": "b"}, False),
        ({"PENALTY": "a"}, {"PENALTY": "b"}, True),
        ({"PENALTY": "a"}, {}, True),
        ({}, {"PENALTY": "a"}, True),
        (None, {"PENALTY": "a"}, False),
    ],
)
def test_only_a_change_to_what_was_read_makes_a_new_run(rig, tmp_path, then, now, is_new):
    swept = rig("len(os.environ[name])", variables=HELPERS)
    swept.writer.note("sweep", {"environment": then})
    swept.finish()
    fields = {"name": "s", "notebook": "nb", "source": "", "metric": "loss", "mode": "min"}
    request = spb.SweepRequest(manifest=json.dumps(fields | {"identity": {}}), environment=now)
    plan = planning.plan(tmp_path, request, set())
    assert plan.is_new == is_new
    assert list(plan.changed) == ["the environment variable `PENALTY`"] * is_new


@pytest.mark.parametrize(
    ("code", "warns"),
    [
        ("open('best.pt', 'w').close()", True),
        ("pathlib.Path('best.pt').resolve().write_text('')", True),
        ("open(str(n), 'w').close(); os.replace(str(n), 'best.pt')", True),
        pytest.param("import torch; torch.save(n, 'best.pt')", True, marks=pytest.mark.long),
        ("open('best.pt', 'a').close(); open('best.pt').close()", False),
        ("open(f'best{n}.pt', 'w').close(); open(f'best{n}.pt', 'w').close()", False),
        ("os.mkdir(str(n)); os.chdir(str(n)); open('best.pt', 'w').close(); os.chdir('..')", False),
        ("open(os.devnull, 'w').close(); open('best.lock', 'w').close()", False),
    ],
)
def test_a_file_that_two_trials_replace_is_told_once(rig, code, warns):
    source = f"import os, pathlib\nn = tune.grid_search([0, 1, 2])\n{code}\nn"
    swept = rig(source).finish()
    assert swept.states == ["done"] * 3
    assert len(swept.scheduler.notices.unsent) == warns
    for notice in swept.scheduler.notices.unsent:
        assert "trials 0 and 1 both wrote best.pt" in notice and "get_trial_dir()" in notice
        assert swept.from_disk().trials[1].notes == [notice]
