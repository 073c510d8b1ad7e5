"""What the notebook's machine runs on the login node. It starts no Ray, and mostly sleeps."""

import itertools
import math
import os
import secrets
import shutil
import signal
import socket
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from ipyray_runtime import registry
from ipyray_runtime.cluster.logs import last
from ipyray_runtime.cluster.shutdown import note_end
from ipyray_runtime.errors import ClusterLost, IpyrayError
from ipyray_runtime.explain.causes.allocation import in_words
from ipyray_runtime.hosts import program, serving
from ipyray_runtime.log import suppress
from ipyray_runtime.record.events import AllocationEnded
from ipyray_runtime.record.files import EventFile, read_record, to_dict
from ipyray_runtime.registry import ClusterOptions, sharing
from ipyray_runtime.registry.submissions import SlurmOptions
from ipyray_runtime.slurm import commands, ending, script
from ipyray_runtime.slurm.commands import JobPoller
from ipyray_runtime.slurm.folder import JobFolder, PublishedAllocation

FOLDERS_KEPT = 20
LONGEST_PAUSE_SECONDS = 30.0
# For the job's last line and squeue's word. A client gives a silent gateway only 10 s.
_SETTLE_SECONDS = 4.0


def submit(key: str, request: dict[str, Any], python: str, follows: str) -> str:
    """`follows` is the key of the job whose sweeps this one takes up, or empty."""
    folder = JobFolder.named(key)
    folder.write("request.json", request)
    if follows:
        folder.write("sweeps.json", JobFolder.named(follows).read("sweeps.json"))
    job = _submit(folder, "head", request, python)
    with suppress(IpyrayError, OSError):
        _remove_old_folders()
    return job


def wait(key: str, after: int, at_most: float | None = None) -> object:
    """For an allocation with a higher number than `after`, or else for the job's end.

    With `at_most`, only for squeue's first answer, and for no longer than that.
    """
    folder = JobFolder.named(key)

    def allocation() -> object:
        later = [it for it in folder.allocations() if it.number > after]
        if later and not _shows_end(folder.output(number=later[-1].number)):
            return {"allocation": later[-1]._asdict()}
        return None

    return _wait(folder, "head", allocation, at_most)


def add(key: str, options: dict[str, Any], python: str) -> object:
    """One more job, for one node and the time that is left. It is cancelled if given up on."""
    folder, part = JobFolder.named(key), f"node-{secrets.token_hex(4)}"
    request, head = folder.read("request.json"), commands.status_of(folder.read("head.job"))
    request["options"] = asdict(ClusterOptions(**request["options"] | options | {"nodes": 1}))
    request["slurm"] |= {"requeue": 0, "time": max(60, (head.end or 0) - time.time())}
    folder.write(f"{part}.json", request)
    job = _submit(folder, part, request, python)

    def joined() -> object:
        names = (
            folder.read(it.name) for it in folder.path.glob(f"joined-{commands.number_of(job)}")
        )
        return next(({"node": name} for name in names), None)

    try:
        return _wait(folder, part, joined)
    except (KeyboardInterrupt, BrokenPipeError):
        commands.cancel(job)
        raise


def cancel(key: str) -> None:
    folder = JobFolder.named(key)
    folder.write("cancelled", True)
    for allocation in folder.allocations()[-1:]:
        note_end(allocation.record(), "it was stopped on request", normal=True)
    for job in folder.jobs():
        commands.cancel(job)


def stop(name: str, cluster: str, force: bool, notebook: str) -> object:
    from ipyray_runtime.client.gateway import Client
    from ipyray_runtime.protocol import actions

    if not (found := JobFolder.of_cluster(cluster)):
        return program.ending(name, cluster)
    folder, allocation = found
    if _listens(allocation):
        with suppress(ClusterLost), Client(allocation.record()) as client:
            client.act(actions.prepare_stop(force=force, notebook=notebook))
    cancel(folder.path.name)
    return _report(folder, allocation)


def watch(name: str, cluster: str) -> object:
    """Returns once the allocation has ended. The job's output says so sooner than squeue would."""
    if not (found := JobFolder.of_cluster(cluster)):
        return program.ending(name, cluster)
    folder, allocation = found
    job, doubts = folder.read("head.job"), 0
    poller = JobPoller(job, lambda: LONGEST_PAUSE_SECONDS)
    for second in itertools.count():
        serving.say(status="running")
        output, status = folder.output(number=allocation.number), poller.latest
        if _shows_end(output) or (status and status.is_past(allocation.number)):
            break
        if doubts or second % 2 == 0:  # A node that has failed writes nothing.
            doubts = 0 if _listens(allocation) else doubts + 1
            if doubts in (1, 4, 8, 16):
                poller.ask_soon()
        time.sleep(1)
    if folder.cancelled.exists():
        return _report(folder, allocation)
    ended = _settled(folder, "head", allocation.number, poller)
    return _ending(folder, allocation, ended)


def logs(name: str, lines: int) -> str:
    """Of the last job of that name."""
    for folder in reversed(_folders()):
        if (folder.read("request.json") or {}).get("name") == name:
            return _logs(folder, next(reversed(folder.allocations()), None), lines)
    return f"`{name}` has ended."


def _submit(folder: JobFolder, part: str, request: dict[str, Any], python: str) -> str:
    asked = request["name"], ClusterOptions(**request["options"]), SlurmOptions(**request["slurm"])
    file = folder.path / f"{part}.sh"
    registry.write_private(file, script.batch_script(*asked, role=part).encode())
    # On the command line too, since SBATCH_* variables override a script's lines.
    words = [word for line in script.sbatch_words(*asked) for word in line]
    words.append("--output=" + str(folder.path / f"{part}.out").replace("%", "%%"))
    # A job whose id is lost could not be cancelled.
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        job = commands.submit([*words, str(file), python, str(folder.path)])
        folder.write(f"{part}.job", job)
        if folder.cancelled.exists():
            commands.cancel(job)
    finally:
        signal.signal(signal.SIGINT, handler)
    return job


def _wait(
    folder: JobFolder, part: str, ready: Callable[[], object], at_most: float | None = None
) -> object:
    job, began = folder.read(f"{part}.job"), time.monotonic()
    if job is None:
        return {"ended": to_dict(AllocationEnded(job="", state="FORGOTTEN"))}
    poller = JobPoller(job, lambda: min(2 + (time.monotonic() - began) / 4, LONGEST_PAUSE_SECONDS))
    while not (result := ready()):
        status = poller.latest
        if status and status.has_ended:
            ended = _settled(folder, part, None, poller)
            if (status := poller.latest) and status.has_ended:
                return {"ended": to_dict(replace(ended, requeued=False))}
        waiting = {"job": job, "status": status, "problem": poller.problem}
        if at_most and (status or time.monotonic() > began + at_most):
            return waiting
        serving.say(status=waiting)
        time.sleep(0.5 if status else 0.1)
    return result


def _settled(
    folder: JobFolder, part: str, number: int | None, poller: JobPoller
) -> AllocationEnded:
    """Waits a moment for the job's own last line, and then for squeue to say if it is requeued."""
    job = folder.read(f"{part}.job")
    deadline, since = time.monotonic() + _SETTLE_SECONDS, math.inf
    while True:
        output, status = folder.output(part, number), poller.latest
        is_final = status is not None and status.state not in ("RUNNING", "COMPLETING")
        if ending.is_signalled(output) and ending.own_reason(output):
            since = min(since, time.monotonic())
        if is_final or poller.asked >= since or time.monotonic() > deadline:
            break
        poller.ask_soon()
        serving.say(status={"job": job, "status": status, "problem": ""})
        time.sleep(0.2)
    restarts = number if number is not None else status.restarts if status else 0
    return ending.allocation_end(job, restarts, output, status)


def _shows_end(output: str) -> bool:
    return ending.is_signalled(output) or bool(ending.own_reason(output))


def _listens(allocation: PublishedAllocation) -> bool:
    host, _, port = allocation.target.rpartition(":")
    with suppress(OSError), socket.create_connection((host, int(port)), 1):
        return True
    return False


def _ending(folder: JobFolder, allocation: PublishedAllocation, ended: AllocationEnded) -> object:
    record = allocation.record()
    notes = EventFile(record.record_dir, "notes")
    # Unless it stopped by itself, for which its record has the cause.
    is_ours = record.end_reason_file.exists() and (record.normal_end_file.exists() or ended.is_own)
    if not (is_ours or any(isinstance(event, AllocationEnded) for event in notes)):
        times = [allocation.started, *(it.time for it in read_record(record.record_dir)[-1:])]
        notes.append(replace(ended, time=max(times)))
    found = _report(folder, allocation) | {"requeued": ended.requeued}
    return found if is_ours else found | {"reason": in_words(ended), "normal": False}


def _report(folder: JobFolder, allocation: PublishedAllocation) -> dict[str, Any]:
    return program.ending(allocation.name, allocation.id) | {"logs": _logs(folder, allocation, 200)}


def _logs(folder: JobFolder, allocation: PublishedAllocation | None, lines: int) -> str:
    own = program.ending(allocation.name, allocation.id)["logs"] if allocation else ""
    output = last(folder.output().splitlines(keepends=True), lines)
    return f"{last(own.splitlines(keepends=True), lines)}\n==> {folder.path}/head.out <==\n{output}"


def _folders() -> list[JobFolder]:
    """The oldest first."""
    requests = sorted(registry.home().glob("slurm/*/request.json"), key=os.path.getmtime)
    return [JobFolder(file.parent) for file in requests]


def _remove_old_folders() -> None:
    """With what their jobs left in the home: each has a cluster name of its own."""
    home = registry.home()
    for folder in _folders()[:-FOLDERS_KEPT][-3:]:
        jobs = folder.jobs()
        if all(commands.status_of(job).has_ended for job in jobs):
            name = folder.read("request.json")["name"]
            names = {script.name_on_nodes(name, commands.number_of(job)) for job in jobs}
            left = [it for it in sharing.cluster_folders(home) if it.name in names]
            for path in (*left, *(home / "records" / it for it in names), folder.path):
                shutil.rmtree(path, ignore_errors=True)
            for lock in (it for name in names for it in home.glob(f"hosts/*/locks/{name}")):
                lock.unlink()


if __name__ == "__main__":
    program.main(submit, wait, add, cancel, stop, watch, logs)
