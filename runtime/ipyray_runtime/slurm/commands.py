"""Slurm's commands, each with a deadline. A job's id is sbatch's: `12`, or `12;CLUSTER`."""

import os
import re
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import ignored, suppress

COMMAND_SECONDS = 60.0
# A controller that is slow to answer gets this many times as long to rest.
_REST = 5
# What a notebook that is itself in a job, or on another cluster, would pass on to the new job.
_NOT_PASSED_ON = re.compile(
    r"SLURM_(?!CONF|CLUSTERS$|JWT$).*|SLURMD_.*|SRUN_.*|SQUEUE_.*|SCANCEL_.*|JPY_.*|TMPDIR"
    r"|CUDA_VISIBLE_DEVICES|RAY_(ADDRESS|AUTH_.*|ENABLE_WINDOWS_OR_OSX_CLUSTER)|IPYRAY_TOKEN"
)
_FIELDS = "State:40,RestartCnt:20,StartTime:40,EndTime:40,Reason:400"
_ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY"),
    *("PREEMPTED", "TIMEOUT", "FORGOTTEN"),
}


class JobStatus(NamedTuple):
    state: str  # Slurm's, or FORGOTTEN
    restarts: int = 0
    start: float | None = None  # an estimate, while it is queued
    end: float | None = None
    reason: str = ""

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED

    def is_past(self, allocation: int) -> bool:
        return self.has_ended or self.restarts > allocation or self.state == "COMPLETING"


def run(program: str, *words: str, job: str = "", timeout: float = COMMAND_SECONDS) -> str:
    """Its output. A refusal is quoted."""
    variables = {key: it for key, it in os.environ.items() if not _NOT_PASSED_ON.fullmatch(key)}
    if program == "squeue":
        variables["SLURM_TIME_FORMAT"] = "%s"
    cluster = [f"--clusters={it}" for it in job.split(";")[1:]]
    try:
        done = subprocess.run(
            [program, *cluster, *words],
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )
    except FileNotFoundError:
        raise IpyrayError(f"there is no `{program}` on the PATH") from None
    except subprocess.TimeoutExpired:
        raise IpyrayError(f"{program} did not answer in {timeout:.0f} s") from None
    if done.returncode:
        raise IpyrayError(f"{program} refused:\n{(done.stderr or done.stdout).strip()[-2000:]}")
    return done.stdout


def number_of(job: str) -> str:
    return job.partition(";")[0]


def submit(words: Sequence[str]) -> str:
    said = run("sbatch", "--parsable", *words)
    # A site's wrapper may print more.
    if not (found := re.findall(r"^(?:Submitted batch job )?(\d+(?:;\S+)?)\s*$", said, re.M)):
        raise IpyrayError(f"sbatch named no job:\n{said.strip()[-2000:]}")
    return str(found[-1])


def cancel(job: str) -> None:
    run("scancel", "--quiet", number_of(job), job=job, timeout=20)


def requeue(job: str) -> None:
    run("scontrol", "requeue", number_of(job), job=job, timeout=20)


def status_of(job: str) -> JobStatus:
    """The controller forgets a job some minutes after its end. Accounting, if any, does not."""
    selection = ("--noheader", f"--jobs={number_of(job)}")
    try:
        said = run("squeue", *selection, "--states=all", f"--Format={_FIELDS}", job=job)
    except IpyrayError as error:
        if "Invalid job id" not in str(error):
            raise
        said = ""
    if found := re.search(r"^([A-Z_]+) +(\d+) +(\S+) +(\S+) *(.*)", said, re.M):
        start, end = (float(it) if it.isdigit() else None for it in (found[3], found[4]))
        return JobStatus(found[1], int(found[2]), start, end, found[5].strip())
    with suppress(IpyrayError):
        said = run("sacct", *selection, "--allocations", "--parsable2", "--format=State", job=job)
        if states := [word for word in said.split() if word in _ENDED]:
            return JobStatus(states[-1])
    return JobStatus("FORGOTTEN")


class JobPoller:
    """Asks on a thread, so that a slow squeue holds nothing up. `pause` gives each wait."""

    def __init__(self, job: str, pause: Callable[[], float]) -> None:
        self.latest: JobStatus | None = None
        self.asked = 0.0  # when `latest` was asked for, on the monotonic clock
        self.problem = ""
        self._job, self._pause = job, pause
        self._wake = threading.Event()
        threading.Thread(target=self._poll, name="ipyray-squeue", daemon=True).start()

    def ask_soon(self) -> None:
        self._wake.set()

    def _poll(self) -> None:
        while True:
            self._wake.clear()
            began = time.monotonic()
            try:
                self.latest, self.asked, self.problem = status_of(self._job), began, ""
            except IpyrayError as error:
                ignored()
                self.problem = " ".join(str(error).split())
            time.sleep(max(0.5, min(_REST * (time.monotonic() - began), COMMAND_SECONDS)))
            self._wake.wait(self._pause())
