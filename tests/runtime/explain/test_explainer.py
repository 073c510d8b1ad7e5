import random
import time

import pytest

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.explain.explainer import explain
from ipyray_runtime.explain.explanation import as_message
from ipyray_runtime.explain.history import History
from ipyray_runtime.explain.incidents import incidents
from ipyray_runtime.record import events as ev

T = time.mktime((2026, 3, 2, 14, 2, 8, 0, 0, -1))
NODE = {"node": "n2", "node_name": "worker-2"}
CELL = ev.Subject("cell", notebook="a", cell_number=3)
SIMULATOR = ev.Subject("actor", "simulator", notebook="a", cell_number=7)
RAY_GUESSES = "Worker unexpectedly exits. Some common causes include: (1) the OOM killer, memory"


def why(*events, name="", notebook="a"):
    return explain(History(events), name, notebook)


def sample(moment, share, **figures):
    return ev.Sample(time=moment, **NODE, memory_used=share, memory_total=100, **figures)


def worker(**evidence):
    fields = {"time": T, "exit_type": "SYSTEM_ERROR", "detail": RAY_GUESSES} | evidence
    return ev.WorkerEnded(**NODE, worker="w", pid=42, **fields)


def run_lost(subject=CELL, **fields):
    fields = {"time": T + 0.1, "key": "run", "job": "job", "worker": "w"} | fields
    return ev.RunLost(**NODE, subject=subject, **fields)


def trial(number):
    subject = ev.Subject("trial", "sweep", f"trial {number}", "a", cell_number=9)
    return run_lost(subject, time=T + 3, key=f"t{number}", worker=f"w{number}", again=True)


def raylet_ended(returncode, **fields):
    fields = {"time": T, "asked": False} | fields
    return ev.ProcessEnded(**NODE, role="raylet", pid=7, returncode=returncode, **fields)


LOST_NODE = [
    sample(T - 50, 41),
    sample(T - 2, 43, open_files=612, open_files_limit=1024, store_used=18, store_total=100),
    raylet_ended(-11, log_name="raylet.err", log=("Check failed: x != nullptr",)),
    ev.NodeDied(time=T + 3, **NODE, reason="unexpected"),
    ev.ActorEnded(time=T + 3, **NODE, key="sim", subject=SIMULATOR, reason="node", worker="ws"),
    trial(12),
    trial(15),
    ev.ValueLost(time=T + 3, **NODE, key="v", subject=ev.Subject("value", "replay", "", "a")),
]


def test_a_lost_node_is_told_from_the_actor_down_to_the_raylet():
    assert str(why(*LOST_NODE, name="simulator")).splitlines() == [
        "ActorDied: `simulator` (cell 7) died at 14:02:11 because its node worker-2 was lost: "
        "its raylet crashed with SIGSEGV.",
        "  because  node worker-2 stopped answering at 14:02:08",
        '  because  its raylet crashed with SIGSEGV    raylet.err: "Check failed: x != nullptr"',
        "  before   memory 41% -> 43%, open files 612 of 1024, object store 18%",
        "  also     trials 12 and 15 of `sweep` (retried), the value `replay` (lost)",
        "  next     add --restarts 1; full logs: %cluster logs worker-2",
    ]


def test_deaths_with_one_cause_are_one_incident_in_whatever_order_they_were_written():
    for seed in range(20):
        shuffled = random.Random(seed).sample(LOST_NODE, len(LOST_NODE))
        [incident] = incidents(History(shuffled)).values()
        assert len(incident.losses) == 4 and not incident.normal


@pytest.mark.parametrize("name", ["sweep", "replay", "worker-2", ""])
def test_every_casualty_leads_to_the_same_root(name):
    explanation = why(*LOST_NODE, name=name)
    assert explanation.cause == "node" and "raylet crashed with SIGSEGV" in explanation.summary


@pytest.mark.parametrize(
    ("evidence", "words"),
    [
        ({"returncode": -9}, "was killed by SIGKILL"),
        ({"returncode": -11}, "crashed with SIGSEGV"),
        ({"returncode": 139}, "ended with exit code 139"),
        ({"returncode": 0}, "ended with exit code 0"),
        ({"detail": "Worker exits with an exit code 1."}, "ended with exit code 1"),
        ({"fatal": "SIGABRT"}, "crashed with SIGABRT"),
    ],
)
def test_a_crash_names_its_signal_or_exit_code(evidence, words):
    explanation = why(worker(**evidence), run_lost())
    assert (explanation.error, explanation.cause) == ("WorkerDied", "crash")
    assert words in explanation.summary


def test_a_crash_shows_the_users_line_and_last_output_but_not_the_runner():
    stack = (
        ev.Frame("/usr/lib/python3.11/ctypes/__init__.py", 519, "string_at"),
        ev.Frame("cell 3", 2, "<module>", "ctypes.string_at(0)"),
        ev.Frame("/x/ipyray_runtime/worker/shell.py", 70, "run"),
    )
    text = as_message(why(worker(returncode=-11, stack=stack), run_lost(output=("epoch 4",))))
    assert "cell 3, line 2: ctypes.string_at(0)" in text and "epoch 4" in text
    assert "shell.py" not in text


def test_a_kill_is_not_blamed_on_memory_even_when_memory_was_high():
    pressure = ev.Pressure(time=T - 1, **NODE, resource="memory", used=94, limit=95)
    explanation = why(sample(T - 1, 94), pressure, worker(returncode=-9), run_lost())
    assert explanation.cause == "crash" and "memory" not in as_message(explanation).lower()


def test_linux_killing_for_memory_needs_both_the_signal_and_its_count():
    counted = {"kernel_memory_kills": 1, "peak_memory": 3 * 10**9}
    assert "reached 3 GB" in why(worker(returncode=-9, **counted), run_lost()).summary
    assert why(worker(returncode=-11, **counted), run_lost()).cause == "crash"


def test_a_memory_kill_sets_the_process_against_the_node_and_the_others():
    kill = ev.MemoryKill(
        time=T,
        **NODE,
        worker="w",
        pid=42,
        process_memory=2 * 10**9,
        used=15 * 10**9,
        total=16 * 10**9,
        threshold=14 * 10**9,
        others=(ev.Process(9, "`cache`", 12 * 10**9),),
    )
    text = str(why(kill, worker(exit_type="NODE_OUT_OF_MEMORY"), run_lost()))
    assert "its process used 2 GB, and worker-2 was using 15 GB of 16 GB" in text
    assert "`cache` (pid 9) 12 GB" in text and "free what `cache` holds" in text


def test_a_memory_kill_before_the_run_began_blames_what_fills_the_node():
    figures = dict.fromkeys(("process_memory", "used", "total", "threshold"))
    others = (ev.Process(9, "mysql", 10**9),)
    kill = ev.MemoryKill(time=T, **NODE, worker="w", pid=0, others=others, **figures)
    text = str(why(kill, run_lost()))
    assert "killed its worker before any of its code ran" in text
    assert "free what mysql holds, which is the most on worker-2" in text


def test_with_no_evidence_it_says_unknown_and_leaves_out_rays_guesses():
    for events in ([worker(), run_lost()], [run_lost(detail="the lease was lost")]):
        explanation = why(*events)
        assert explanation.cause == "unknown" and "unknown" in explanation.summary
        assert "OOM" not in str(explanation)


def test_a_crash_before_its_node_died_keeps_its_own_cause():
    events = [worker(time=T - 1.5, returncode=-11), run_lost(time=T - 1.4), raylet_ended(-9)]
    assert why(*events).cause == "node"  # the last failure
    assert [one.cause.kind for one in incidents(History(events)).values()] == ["crash", "node"]


@pytest.mark.parametrize(
    ("fatal", "answered", "cause"),
    [("SIGABRT", T + 0.02, "crash"), ("SIGABRT", T - 0.02, "node"), ("SIGTERM", T + 0.02, "node")],
)
def test_a_crash_an_instant_before_its_node_died_is_told_by_the_last_answer(fatal, answered, cause):
    silent = ev.NodeSilent(time=T + 0.6, **NODE, since=answered, refused=True, state="gone")
    lost = ev.ActorEnded(time=T, **NODE, key="k", subject=SIMULATOR, worker="w")
    events = [worker(fatal=fatal), lost, raylet_ended(-9, time=T + 0.4), silent]
    assert why(*events, name="simulator").cause == cause


def test_what_the_gateway_sees_while_the_cluster_is_being_stopped_is_no_failure():
    stop = ev.ClusterStopped(time=T + 5, reason="it was stopped on request")
    head = {"node": "n0", "node_name": "head"}
    joined = ev.NodeJoined(time=T - 9, **head, address="127.0.0.1")
    silent = ev.NodeSilent(time=T + 5.02, **head, since=T + 4, refused=True, state="gone")
    assert "exit code 5" in why(joined, worker(returncode=5), run_lost(), stop, silent).summary
    assert "stopped on request" in why(joined, stop, silent).summary


def test_a_worker_that_follows_its_raylet_is_the_nodes_casualty():
    assert why(raylet_ended(-9), worker(time=T + 0.2, returncode=1), run_lost()).cause == "node"


def test_a_frozen_raylet_is_not_blamed_for_how_it_was_ended_afterwards():
    silent = ev.NodeSilent(time=T + 4, **NODE, since=T, refused=False, state="stopped")
    died = ev.NodeDied(time=T + 12, **NODE, reason="unexpected")
    explanation = why(silent, died, raylet_ended(-6, time=T + 60), run_lost(time=T + 12))
    assert "frozen" in explanation.summary and "SIGABRT" not in str(explanation)


def test_a_distant_node_that_falls_silent_is_not_guessed_at():
    silent = ev.NodeSilent(time=T + 4, **NODE, since=T, refused=False)
    died = ev.NodeDied(time=T + 12, **NODE, reason="unexpected")
    text = str(why(silent, died, run_lost(time=T + 12)))
    assert "is unknown" in text and "could not be read" in text


def test_a_node_that_came_back_explains_nothing():
    silent = ev.NodeSilent(time=T - 9, **NODE, since=T - 13, refused=False, state="stopped")
    back = ev.NodeBack(time=T - 5, **NODE, seconds=8)
    assert why(silent, back, worker(returncode=3), run_lost()).cause == "crash"


def test_an_owners_death_leads_to_what_killed_the_owner():
    child = ev.ActorEnded(
        time=T + 1,
        **NODE,
        key="child",
        subject=ev.Subject("actor", "Runner"),
        reason="owner",
        owner_worker="w",
    )
    events = [worker(returncode=-11), run_lost(), child]
    assert len(incidents(History(events))) == 1
    assert why(*events, name="Runner").summary.endswith(
        "because its owner, the process of cell 3, ended: its process crashed with SIGSEGV."
    )


def test_normal_exits_fold_and_are_never_the_last_failure():
    exits = [
        ev.ActorEnded(
            time=T + i / 100, **NODE, key=str(i), subject=ev.Subject("actor", "A"), reason="unused"
        )
        for i in range(2000)
    ]
    [incident] = incidents(History(exits)).values()
    assert incident.normal and why(*exits).cause == "none"


def test_another_notebooks_failure_is_not_this_ones():
    events = [worker(returncode=-9), run_lost()]
    assert why(*events, notebook="b").cause == "none"
    assert why(*events, notebook="").cause == "crash"


def test_a_name_used_again_starts_afresh_but_a_restart_does_not():
    def started(restarts):
        return ev.ActorStarted(
            time=T + 9, **NODE, actor="new", subject=SIMULATOR, pid=1, restarts=restarts
        )

    assert why(*LOST_NODE, started(0), name="simulator").cause == "none"
    assert why(*LOST_NODE, started(1), name="simulator").cause == "node"


def test_a_misspelt_name_gets_the_nearest():
    with pytest.raises(IpyrayError, match="Did you mean `simulator`"):
        why(*LOST_NODE, name="simulater")


def test_running_out_of_files_gives_the_count_and_the_limit():
    message = "[Errno 24] Too many open files: 'x'"
    failed = ev.RunFailed(
        time=T, **NODE, job="j", subject=CELL, error="OSError", message=message, pid=42
    )
    seen = ev.Pressure(time=T, **NODE, resource="files", used=256, limit=256, pid=42)
    assert "256 open, of a limit of 256" in why(seen, failed).summary
    assert "limit is unknown" in why(failed).summary


def test_a_wait_names_who_holds_the_resource():
    holder = ev.Holder(SIMULATOR, {"CPU": 2}, idle=True)
    job = ev.Subject("job", "fit", notebook="a", cell_number=8)
    seen = ev.Looked(
        job="j", subject=job, state="queued", seconds=12, needs={"CPU": 2}, holders=(holder,)
    )
    explanation = why(seen, name="fit")
    assert explanation.summary == (
        "The job `fit` (cell 8) has waited 12 s for 2 CPUs, held by `simulator`."
    )
    assert "%actor kill simulator" in str(explanation)
    assert why(seen, ev.JobEnded(job="j", subject=job, outcome="done")).cause == "none"


def contact(**processes):
    symptom = "its gateway has not answered for 10 s"
    return ev.ContactLost(time=T + 10, cluster="default", symptom=symptom, processes=processes)


@pytest.mark.parametrize(
    ("events", "words"),
    [
        (
            [
                ev.ProcessEnded(time=T, role="gcs_server", pid=1, returncode=-9, asked=False),
                ev.ClusterStopped(time=T + 1, reason="the GCS died"),
                contact(),
            ],
            "its GCS (Ray's head process) was killed by SIGKILL",
        ),
        ([contact(gateway="running", gcs_server="stopped")], "GCS (Ray's head process) is frozen"),
        ([contact(gateway="stopped", gcs_server="running")], "its gateway is frozen"),
        ([ev.ControlSilent(time=T, since=T, refused=True), contact()], "nothing listens"),
        ([ev.ClusterStopped(time=T, reason="it was idle"), contact()], "it was idle"),
        ([contact(supervisor="gone", gateway="gone")], "left no note"),
        ([contact()], "why is unknown"),
    ],
)
def test_a_lost_cluster_names_the_process_and_its_fate(events, words):
    explanation = why(*events)
    assert explanation.error == "ClusterLost" and words in explanation.summary


def test_a_worker_that_ray_terminates_after_its_owner_is_no_failure():
    detail = "Worker exits with an exit code 1. The process receives a SIGTERM."
    leased = worker(detail=detail, returncode=0)
    owner = ev.WorkerEnded(**NODE, time=T - 0.1, worker="o", pid=7, exit_type="INTENDED_EXIT")
    assert why(owner, leased).cause == "none"
    assert why(leased).cause == "crash"
