"""With made-up commands and output, for the ends that the test site cannot bring about."""

import time

import pytest

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.explain.explainer import explain
from ipyray_runtime.explain.history import History
from ipyray_runtime.slurm import commands, ending
from ipyray_runtime.slurm.commands import JobStatus
from ipyray_runtime.slurm.folder import JobFolder

SIGNALLED = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T10:00:00 {}***\n"
OOM = "slurmstepd: error: Detected 1 oom{} in StepId=7.batch. Some of your processes..."


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")

    def install(**scripts):
        for name, script in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)

    return install


@pytest.mark.parametrize(
    ("output", "status", "words", "cause"),
    [
        (SIGNALLED.format(""), JobStatus("COMPLETING"), "was cancelled", "asked"),
        (SIGNALLED.format("DUE to SIGNAL Terminated "), None, "was cancelled", "asked"),
        (SIGNALLED.format(""), JobStatus("PREEMPTED"), "was preempted", "cluster"),
        (SIGNALLED.format("DUE TO TIME LIMIT "), JobStatus("FORGOTTEN"), "time limit", "timeout"),
        (OOM.format("-kill event(s)"), None, "ran out of memory", "memory"),
        (OOM.format("_kill event"), JobStatus("COMPLETING"), "ran out of memory", "memory"),
        ("", JobStatus("OUT_OF_MEMORY"), "ran out of memory", "memory"),
        ("", JobStatus("NODE_FAIL"), "node failure", "node"),
        ("", JobStatus("FORGOTTEN"), "no longer knows how", "unknown"),
        (f"{ending.ENDED} no port is free", JobStatus("FAILED"), "no port is free", "startup"),
    ],
)
def test_why_gives_slurms_cause(output, status, words, cause):
    ended = ending.allocation_end("7;other", 0, output, status)
    found = explain(History([ended]))
    assert "Slurm job 7 " in found.summary and words in found.summary and found.cause == cause
    assert not ended.requeued


def test_a_requeue_keeps_the_cause_that_led_to_it():
    output = f"{ending.TIME_IS_UP}\n{SIGNALLED.format('DUE TO JOB REQUEUE ')}"
    ended = ending.allocation_end("7", 0, output, JobStatus("COMPLETING", restarts=1))
    assert (ended.state, ended.requeued) == ("TIMEOUT", True)


def test_each_allocation_has_its_own_part_of_the_output(tmp_path):
    (tmp_path / "head.out").write_text("ipyray: allocation 0\na\nipyray: allocation 1\nb\n")
    parts = [JobFolder(tmp_path).output(number=number) for number in (0, 1, 2, None)]
    assert parts == ["a\n", "b\n", "", "b\n"]


def test_accounting_answers_for_a_job_that_the_controller_has_forgotten(install):
    install(squeue="echo Invalid job id specified >&2; exit 1", sacct="echo CANCELLED by 12")
    assert commands.status_of("7").state == "CANCELLED"
    install(sacct="exit 1")
    assert commands.status_of("7").state == "FORGOTTEN"
    install(squeue="echo Socket timed out >&2; exit 1")
    with pytest.raises(IpyrayError, match="Socket timed out"):
        commands.status_of("7")


def test_a_reason_may_have_spaces_and_a_job_another_cluster(install):
    install(squeue='echo "CLUSTER: b"; echo "PENDING  2  N/A  N/A  ReqNodeNotAvail, Down $1  "')
    expected = JobStatus("PENDING", 2, None, None, "ReqNodeNotAvail, Down --clusters=b")
    assert commands.status_of("7;b") == expected


def test_a_job_gets_nothing_of_the_job_that_the_notebook_runs_in(install, monkeypatch):
    install(sbatch='echo "Your quota: 5"; echo "7$SLURM_MEM_PER_CPU;$SLURM_CONF"')
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "9")
    monkeypatch.setenv("SLURM_CONF", "kept")
    assert commands.submit([]) == "7;kept"


def test_a_slow_squeue_gets_a_longer_rest_however_often_it_is_wanted(install, tmp_path):
    install(squeue=f"echo >> {tmp_path}/calls; sleep 0.5; echo RUNNING 0 1 2 None")
    poller = commands.JobPoller("7", lambda: 10**6)
    while poller.latest is None:
        time.sleep(0.01)
    poller.ask_soon()
    time.sleep(1)
    assert (tmp_path / "calls").read_text() == "\n"
