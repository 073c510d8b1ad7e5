"""The parent of one worker: notes its open files while it lives, and how it ended.

This text travels in an environment variable and runs in a bare interpreter, on nodes that may
lack ipyray. So it is short, imports only the standard library, and holds no dollar sign.
"""

import os
import signal
import sys


def counter(path: str, name: str) -> int:
    try:
        with open(path) as lines:  # noqa: PTH123
            rest = next(line[len(name) :] for line in lines if line.startswith(name))
        return int(rest.split()[0])
    except (OSError, StopIteration, ValueError):
        return 0


def start(command: list[str]) -> int:  # noqa: RET503
    reader = os.getppid()  # the raylet, whose child the agent is
    if pid := os.fork():
        return pid
    os.setpgid(0, 0)  # Ray ends a dead worker's subprocesses only if it led their group
    # A cluster started with `&` ignores SIGINT, and then Ray could cancel none of its tasks.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Yama's default lets only an ancestor read a stack, and those under a process named here.
    if counter("/proc/sys/kernel/yama/ptrace_scope", "") == 1:
        import ctypes

        if "IPYRAY_PROCESS_OF" in os.environ:  # a local cluster: its supervisor
            reader = counter(f"/proc/{reader}/status", "PPid:")
        ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_ulong(reader), 0, 0, 0)  # PR_SET_PTRACER
    os.execvp(command[0], command)


def main(command: list[str]) -> None:
    pid = start(command)
    import contextlib

    # Whatever ends a node's processes must leave time for the last note.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    flag = dict(word[2:].split("=", 1) for word in command if word[:2] == "--" and "=" in word)
    kills, band = counter("/proc/vmstat", "oom_kill "), None

    def note(*words: object) -> None:
        with contextlib.suppress(OSError, KeyError):
            logs = f"{flag['temp-dir']}/{flag['session-name']}/logs"
            with open(f"{logs}/ipyray-{flag['node-id']}.notes", "a") as notes:  # noqa: PTH123
                notes.write(" ".join(map(str, (pid, *words))) + "\n")

    def look(*_: object) -> None:
        nonlocal kills, band
        with contextlib.suppress(OSError):
            count = len(os.listdir(f"/proc/{pid}/fd"))  # noqa: PTH208
            limit = counter(f"/proc/{pid}/limits", "Max open files")
            if count and limit:
                kills = counter("/proc/vmstat", "oom_kill ")
                if band != (band := (count * 10 // limit, limit)):
                    note("files", count, limit)

    signal.signal(signal.SIGALRM, look)
    signal.setitimer(signal.ITIMER_REAL, 1, 1)
    _, status, usage = os.wait4(pid, 0)
    signal.setitimer(signal.ITIMER_REAL, 0)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    code = os.waitstatus_to_exitcode(status)
    note("ended", code, peak, counter("/proc/vmstat", "oom_kill ") - kills)


if __name__ == "__main__":
    main(sys.argv[1:])
