import errno
import json
import os
import random

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.gateway.sweeps import planning
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol import sweeps_pb2 as spb
from ipyray_runtime.sweeps.store import journal, runs, tables, transcripts

CURVE = "x = tune.uniform(0, 1)\nfor step in range(1, 5):\n    tune.report(loss=x + 1 / step)"


def test_a_journal_cut_anywhere_opens_and_ends_as_the_whole_one(rig):
    swept = rig(CURVE, samples=6, scheduler="asha").finish()
    whole, configs = swept.run.journal.read_bytes(), swept.configs
    for cut in [0, len(whole) - 1, *random.Random(0).sample(range(len(whole)), 25)]:
        swept.run.journal.write_bytes(whole[:cut])
        assert len(swept.from_disk().trials) <= 6
        swept.crash_and_reopen()
        swept.finish()
        assert swept.configs == configs
        study = optuna.load_study(
            study_name="s", storage=JournalStorage(JournalFileBackend(str(swept.run.journal)))
        )
        states = {"done": "COMPLETE", "pruned": "PRUNED"}
        assert [t.state.name for t in study.trials] == [states[state] for state in swept.states]
        assert [t.value for t in study.trials] == [t.score for t in swept.from_disk().trials]


def test_a_commit_that_does_not_fit_leaves_no_trace(rig, monkeypatch):
    swept = rig(CURVE, samples=3)
    swept.step(), swept.round()
    before, write = swept.run.journal.read_bytes(), os.write

    def full(descriptor, data):
        write(descriptor, data[:10])
        raise OSError(errno.ENOSPC, "No space left on device")

    swept.writer.note("sweep", {"detail": "more"})
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "write", full)
        swept.writer.commit()
    assert swept.run.journal.read_bytes() == before


def test_a_run_has_one_writer(rig, monkeypatch):
    swept = rig(CURVE)
    monkeypatch.setattr(journal, "_LOCK_SECONDS", 0.05)
    assert swept.run.has_writer()
    with pytest.raises(IpyrayError, match="running on another cluster"):
        journal.JournalWriter(swept.run)


def test_a_newer_format_is_refused_by_name_and_hides_no_other_run(rig, tmp_path):
    newer, other = rig("1").run, rig("1", name="other").run
    file = newer.folder / "run.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"version": 99}))
    with pytest.raises(IpyrayError, match="newer ipyray"):
        runs.listed(tmp_path, "nb", "s")
    assert [run.folder for run in runs.listed(tmp_path, "nb")] == [other.folder]


def test_which_run_a_cell_means(tmp_path):
    def plan(choice=spb.SweepRequest.SAME, notebook="nb", **identity):
        fields = {"name": "s", "notebook": notebook, "source": "", "metric": "m", "mode": "min"}
        manifest = json.dumps(fields | {"identity": {"the cell": "1", "X": "1"} | identity})
        return planning.plan(tmp_path, spb.SweepRequest(manifest=manifest, choice=choice), set())

    with pytest.raises(IpyrayError, match="no sweep called"):
        plan(spb.SweepRequest.LATEST)
    first = plan()
    assert (plan().run, plan().is_new) == (first.run, False)
    changed = plan(X="2")
    assert (changed.is_new, changed.changed, changed.previous) == (True, ["X"], first.run)
    assert plan(spb.SweepRequest.LATEST, X="3").run == changed.run
    assert plan().run == first.run
    fresh = plan(spb.SweepRequest.NEW)
    assert first.run != fresh.run == plan().run != plan(notebook="another").run


def test_rows_are_strict_json_with_a_bounded_curve(rig):
    source = """
x = tune.choice([float('inf')])
for i in range(3000):
    tune.report(loss=i)
tune.report(loss=float('nan'))
"""
    swept = rig(source).finish()
    row = tables.trial_row(swept.run_state.trials[0], swept.run_state, live=False)
    json.dumps([row, tables.sweep_row(swept.run_state, live=False)], allow_nan=False)
    assert (len(row["curve"]), row["curve"][0], row["curve"][-1]) == (100, (1, 0), (3001, "nan"))
    assert len(swept.search.study.trials[0].intermediate_values) < 1300


def test_a_long_transcript_keeps_its_start_and_end(rig, monkeypatch):
    run = rig("1").run
    monkeypatch.setattr(transcripts, "LIMIT_BYTES", 4000)
    monkeypatch.setattr(transcripts, "_KEPT_BYTES", 1000)
    for row in range(1000):
        transcripts.append(run, 0, pb.Output(text=f"bar 1%\rrow {row}\n"))
    text = transcripts.as_text(transcripts.read(run, 0))
    assert text.startswith("row 0\nrow 1\n") and text.endswith("row 999\n")
    assert text.count("left out") == 1 and len(text) < 4000
