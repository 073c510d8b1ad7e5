"""Reads evidence out of the text that Ray, the system, Python and py-spy write."""

import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import NamedTuple

from ipyray_runtime.record.events import Frame, Process

TAIL_BYTES = 64 * 1024
LINE_LENGTH = 300
STACK_DEPTH = 40
# How a process names a cause itself. explain/causes/reported.py has what `%why` says of each.
REPORTED = {"files": "Too many open files"}
STORE_FULL = re.compile(r"ObjectStoreFullError|OutOfDiskError")
GROUP_REMOVED = re.compile(r"placement group.*removed|removed.*placement group", re.DOTALL)
# What a worker tells Ray on `sys.exit`. With torch loaded it may take seconds more to end.
ANNOUNCED_EXIT = re.compile(r"Worker exits with an exit code (\d+)\.")
TERMINATED = re.compile(r"The process receives a SIGTERM")
ACTOR_ID = re.compile(r"\b[0-9a-f]{32}\b")
WORKER_ID = re.compile(r"\b[0-9a-f]{56}\b")

_RAY_PREFIX = re.compile(
    r"\[\d{4}-\d\d-\d\d [\d:,]+ ([A-Z]) (\d+) \d+\] (?:\(\w+\) )?(?:\S+:\d+: )?"
)
_NOISE = re.compile(
    r":(?:job_id|task_name|actor_name|task_attempt_\w+|info_message):|Extension modules:"
    r"|\s*(?:PC: )?@ +0x|\[state-dump\]|\[symbolize_elf|\s*$"
)
_SIGNAL = re.compile(r"\*\*\* (SIG[A-Z]+) received")
_FATAL = re.compile(r"Fatal Python error: (.*)")
_FATAL_SIGNALS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating point exception": "SIGFPE",
    "Floating-point exception": "SIGFPE",
}
_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_SPIED_FRAME = re.compile(r"^ {4}(\S+) \((.*):(\d+)\)$", re.MULTILINE)
_EXCEPTION = re.compile(r"[\w.]*(?:Error|Exception)(?:: .*)?")
_RAY_DEATH = re.compile(
    r"(ActorDied|ActorUnavailable|RayActor|OwnerDied|WorkerCrashed|OutOfMemory)Error"
)
# As torch, CUDA's own libraries, JAX and CuPy word them.
_GPU_ERRORS = {
    "gpu memory": re.compile(
        r"(CUDA|HIP)( error:)? out of memory|CUBLAS_STATUS_ALLOC_FAILED"
        r"|RESOURCE_EXHAUSTED: .*Out of memory|Out of memory allocating [\d,]+ bytes"
    ),
    "gpu assert": re.compile(r"device-side assert triggered|an illegal memory access was"),
}
_GB = 2**30


def read_tail(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
        return file.read(TAIL_BYTES).decode(errors="replace")


def last_lines(text: str, count: int = 12, pid: int = 0) -> tuple[str, ...]:
    """The last lines that say something. Raylets can share a log, so `pid` picks one of them."""
    kept: list[str] = []
    mine = True
    for line in text.splitlines():
        if prefix := _RAY_PREFIX.search(line):
            mine = not pid or int(prefix[2]) == pid
            line = line[prefix.end() :]
        line = line[:LINE_LENGTH].rstrip()
        if mine and not _NOISE.match(line) and line not in kept[-3:]:
            kept.append(line)
    # A failed check is followed by pages of native frames, which would push it out.
    tail = kept[-count:]
    failures = [line for line in kept[-200:-count] if _is_failure(line)]
    raised = last_exception(tuple(kept[-200:]))
    return (*failures[-2:], *([raised] if raised and raised not in tail else []), *tail)


def _is_failure(line: str) -> bool:
    marks = ("Check failed", "what():", "received SIGTERM", *REPORTED.values())
    return any(mark in line for mark in marks) or bool(_SIGNAL.search(line))


def failure_line(lines: tuple[str, ...]) -> str:
    """The line that best says why a process ended."""
    failures = [line for line in lines if _is_failure(line)]
    return (failures[0] if failures else lines[-1] if lines else "").strip()


def last_exception(lines: tuple[str, ...]) -> str:
    """If a log ends with a Python traceback: its exception, or the last cause with a message."""
    if not (lines and _EXCEPTION.fullmatch(lines[-1])):
        return ""
    worded = [line for line in lines if ": " in line and _EXCEPTION.fullmatch(line)]
    return (worded or lines)[-1]


def is_ray_death(error: str, message: str) -> bool:
    return bool(_RAY_DEATH.search(error)) and not gpu_error(message)  # torch has one of the names


def gpu_error(message: str) -> str:
    """The kind of a GPU's error; empty for any other."""
    return next((kind for kind, words in _GPU_ERRORS.items() if words.search(message)), "")


def spilled_now(state: str, node: str) -> int | None:
    found = re.search(r"num bytes currently spilled: (\d+)\n", state)
    return int(found[1]) if found and f"Node ID: {node}" in state else None


def without_guesses(text: str) -> str:
    """Ray follows what it knows of a death with a list of guesses."""
    return text.partition(" Some common causes")[0]


def quoted_raylet_log(report: str) -> tuple[set[int], tuple[str, ...]]:
    """The pids and the last lines in an agent's report that its raylet has died."""
    quoted = report.partition("of the Raylet logs:")[2].replace("\n    ", "\n")
    return {int(found[2]) for found in _RAY_PREFIX.finditer(quoted)}, last_lines(quoted)


def fatal_signal(text: str) -> str:
    if found := _SIGNAL.search(text):
        return found[1]
    return _FATAL_SIGNALS.get(found[1], "") if (found := _FATAL.search(text)) else ""


def fatal_stack(text: str) -> tuple[Frame, ...]:
    """The crashed thread's frames in faulthandler's dump, innermost first."""
    _, found, dump = text.rpartition("Fatal Python error: ")
    if not found:
        return ()
    thread = dump.rpartition("Current thread ")[2].partition("\n\nThread ")[0]
    frames = _DUMPED_FRAME.findall(thread)[:STACK_DEPTH]
    return tuple(Frame(file, int(line), function) for file, line, function in frames)


def before_crash(text: str) -> str:
    return re.split(r"\*\*\* SIG[A-Z]+ received|Fatal Python error: ", text, maxsplit=1)[0]


def spied_stacks(text: str) -> list[tuple[Frame, ...]]:
    """Each thread's frames in the output of `py-spy dump`, innermost first."""
    return [
        tuple(Frame(file, int(line), name) for name, file, line in _SPIED_FRAME.findall(thread))
        for thread in text.split("\nThread ")[1:]
    ]


class MemoryReport(NamedTuple):
    used: int | None
    total: int | None
    threshold: int | None
    processes: tuple[Process, ...]


def node_out_of_memory(text: str) -> str:
    """The id of the node that the message of Ray's memory monitor is about."""
    found = re.search(r"Memory on the node \(IP: [^,]*, ID: (\w+)\)", text)
    return found[1] if found else ""


def memory_report(text: str) -> MemoryReport:
    """The figures in the message of Ray's memory monitor."""
    used = total = threshold = None
    if found := re.search(r"was ([\d.]+)GB (?:used )?/ ([\d.]+)GB", text):
        used, total = int(float(found[1]) * _GB), int(float(found[2]) * _GB)
    if found := re.search(r"exceeded threshold of (\d+)B", text):
        threshold = int(found[1])
    rows = re.findall(r"^(\d+)\t([\d.]+)\t(.*)$", text, re.MULTILINE)
    processes = tuple(
        Process(int(pid), program_name(command.split()), int(float(size) * _GB))
        for pid, size, command in rows
    )
    return MemoryReport(used, total, threshold, processes)


def program_name(command: Iterable[str]) -> str:
    """A short name for a process. Its arguments are left out: they may hold secrets."""
    words = list(command) or ["unknown"]
    if "ipykernel_launcher" in words:
        return "a notebook's kernel"
    return PurePath(words[0]).name[:60]
