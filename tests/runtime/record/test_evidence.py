"""The parsers, on text that Ray 2.61, Python and py-spy wrote, and the watcher under bash."""

import os
import shlex
import signal
import subprocess
import sys

import pytest

from ipyray_runtime.cluster import logs as cluster_logs
from ipyray_runtime.record import logs
from ipyray_runtime.record.events import Frame
from ipyray_runtime.record.worker_notes import WorkerNotes, worker_runtime_env

CRASH = """\
:job_id:01000000
free(): invalid pointer
*** SIGABRT received at time=1798232158 on cpu 1 ***
PC: @     0x7fdfe42a8eec  (unknown)  (unknown)
[2026-12-25 20:55:58,140 E 9208 9208] logging.cc:496: *** SIGABRT received at time=1798232158 ***
Fatal Python error: Aborted

Stack (most recent call first):
  File "/home/me/a, b.py", line 1 in fit
  File "<cell 3>", line 14 in <module>

Extension modules: msgpack._cmsgpack (total: 16)
"""
MEMORY = (
    "1 worker(s) were killed due to the node running low on memory. Memory on the node "
    "(IP: 127.0.0.1, ID: dbf8) was 2.58GB used / 23.54GB limit (0.109571)\n"
    "OOM kill reason: Memory usage 2766184448B exceeded threshold of 2702036736B (10.7%)\n"
    "Top 10 memory users: PID\tMEM(GB)\tCOMMAND\n9635\t1.01\tray::A.do\n"
    "8836\t0.77\t/usr/bin/mysql -phunter2\nRefer to the documentation"
)


def test_a_fatal_dump_gives_signal_stack_and_last_lines():
    assert logs.fatal_signal(CRASH) == "SIGABRT"
    assert logs.fatal_stack(CRASH) == (
        Frame("/home/me/a, b.py", 1, "fit"),
        Frame("<cell 3>", 14, "<module>"),
    )
    assert logs.last_lines(logs.before_crash(CRASH)) == ("free(): invalid pointer",)


def test_a_printed_traceback_is_no_crash():
    text = 'Traceback (most recent call last):\n  File "x.py", line 1 in f\n'
    assert (logs.fatal_signal(text), logs.fatal_stack(text)) == ("", ())


def test_a_failed_check_survives_the_native_frames_after_it():
    text = "[2026-12-25 20:55:58,140 C 7 7] (raylet) node_manager.cc:9: Check failed: x\n"
    text += "".join(f"/raylet(+0x{i}) frame\n" for i in range(40))
    assert logs.failure_line(logs.last_lines(text)) == "Check failed: x"


def test_a_raylets_statistics_do_not_push_out_what_it_said():
    lines = ["started\n", "a worker died\n", "a.cc:1: [state-dump] NodeManager:\n"]
    assert cluster_logs.last([*lines, *["[state-dump] \n"] * 200, "\n"], 1) == "a worker died\n"


def test_raylets_that_share_a_log_are_told_apart():
    text = "".join(f"[2026-12-25 20:55:58,140 I {i} 1] (raylet) a.cc:1: I am {i}\n" for i in (7, 8))
    assert logs.last_lines(text, pid=7) == ("I am 7",)


def test_the_memory_monitors_figures_are_read_without_anyones_arguments():
    report = logs.memory_report(MEMORY)
    assert (report.used, report.threshold) == (int(2.58 * 2**30), 2702036736)
    assert [(one.pid, one.name) for one in report.processes] == [
        (9635, "ray::A.do"),
        (8836, "mysql"),
    ]
    assert logs.node_out_of_memory(MEMORY) == "dbf8"
    assert logs.memory_report("reworded") == (None, None, None, ())


def test_notes_are_read_once_however_the_reads_overlap_or_cut_lines():
    data = b"5 files 10 64\nnonsense\n5 ended -9 1000 0\n"
    for cut in range(len(data)):
        notes = WorkerNotes("n")
        notes.feed(0, data[:cut])
        notes.feed(0, data)
        assert (notes.open_files[5], notes.ended[5].returncode) == ((10, 64), -9)
        assert notes.offset == len(data)


def watched(code, folder):
    """Starts Python as Ray starts a worker."""
    flags = [f"--temp-dir={folder}", "--session-name=s", "--node-id=n"]
    command = "exec " + shlex.join([sys.executable, "-S", "-c", code, *flags])
    environment = os.environ | worker_runtime_env()["env_vars"]
    return subprocess.run(["bash", "-c", command], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("ending", "status"), [("os._exit(137)", 137), ("os.kill(os.getpid(), 9)", -9), ("pass", 0)]
)
def test_the_watcher_tells_a_signal_from_an_exit_code(tmp_path, ending, status):
    (tmp_path / "s/logs").mkdir(parents=True)
    done = watched(f"import os; print(os.getpid(), flush=True); {ending}", tmp_path)
    notes = WorkerNotes("n")
    notes.feed(0, (tmp_path / "s/logs" / notes.file_name).read_bytes())
    assert notes.ended[int(done.stdout)].returncode == status


def test_the_watcher_leaves_the_worker_no_trace_and_needs_no_log_folder(tmp_path):
    code = (
        "import os, signal; print([k for k in os.environ if 'FUNC_exec' in k or 'WATCHER' in k],"
        "signal.getsignal(signal.SIGTERM) == signal.SIG_DFL)"
    )
    done = watched(code, tmp_path / "missing")
    assert (done.stdout, done.stderr) == ("[] True\n", "")


def test_a_worker_can_be_interrupted_on_a_cluster_that_ignores_sigint(tmp_path):
    earlier = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        done = watched("import signal; print(signal.getsignal(signal.SIGINT).__name__)", tmp_path)
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert done.stdout == "default_int_handler\n"


def test_ray_would_expand_nothing_in_the_watchers_text():
    assert "$" not in worker_runtime_env()["env_vars"]["IPYRAY_WATCHER"]


def test_a_log_that_ends_in_a_bare_exception_gives_its_cause():
    frames = "".join(f'  File "runner.py", line {n}, in step\n' for n in range(9))
    log = f"ValueError: no pole\nThe above exception was the direct cause\n{frames}RuntimeError\n"
    assert logs.last_exception(logs.last_lines(log, 6)) == "ValueError: no pole"
    assert logs.last_exception(logs.last_lines(f"{log}went on\n", 6)) == ""
