"""A second `%cluster start --ssh` beside a local start, each up to its first result.

python -m benchmarks.ssh [--rounds N]

It needs root and OpenSSH's server: the host is a network namespace on this machine.
"""

import argparse
import contextlib
import statistics

from tests.end_to_end.ssh.machines import Machines

STARTS = {"local": "%cluster start --cpus 2", "ssh": "%cluster start --ssh box --cpus 2"}


def first_result(machines: Machines, start: str) -> float:
    """In a new kernel, and with a new login."""
    notebook = machines.laptop.open_notebook()
    seconds = notebook.run(f"{start}\n%remote 1", timeout=600).seconds
    notebook.run("%cluster stop")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with contextlib.closing(Machines(["box"])) as machines:
        machines.boot("box")
        times: dict[str, list[float]] = {name: [] for name in STARTS}
        for _ in range(1 + rounds):  # They take turns, so that a slow moment falls on both.
            for name, start in STARTS.items():
                times[name].append(first_result(machines, start))
    local, ssh = (statistics.median(times[name][1:]) for name in STARTS)
    print(f"Start to first result, median of {rounds}:")
    print(f"  local: {local:.2f} s")
    print(f"  ssh, the first time, from a local wheel folder: {times['ssh'][0]:.2f} s")
    print(f"  ssh, again: {ssh:.2f} s, {ssh / local:.2f} times local")


if __name__ == "__main__":
    main()
