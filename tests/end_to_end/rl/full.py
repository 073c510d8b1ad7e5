"""Runs the RL notebooks with their whole budgets: `python -m tests.end_to_end.rl.full`."""

import os
import re
import sys
import tempfile
import time
from pathlib import Path

from tests.harness import run_notebook_file, stop_clusters

MOST_SECONDS = 300
# By notebook: the words before a figure in its output, and the least that it may be.
TARGETS = {
    "04-rl-cartpole.ipynb": {"best mean return:": 150},
    "04-rl-own-environment.ipynb": {"RLlib's mean return:": 3, "evolved mean return:": 3},
}


def outputs_of(document):
    return [output for cell in document.cells for output in cell.get("outputs", [])]


def figure(document, words):
    printed = "".join(output.get("text", "") for output in outputs_of(document))
    return float(re.search(rf"{words} (\S+)", printed)[1])


def plays_an_episode(document):
    pages = (output.get("data", {}).get("text/html", "") for output in outputs_of(document))
    return any("data:image/gif" in page for page in pages)


def run_in_full(name):
    with tempfile.TemporaryDirectory() as folder:
        home, began = Path(folder, "home"), time.monotonic()
        try:
            document = run_notebook_file(name, home, folder, timeout=1800)
            seconds = time.monotonic() - began
        finally:
            stop_clusters(home)
    checks = {
        f"{seconds:.0f} s, of at most {MOST_SECONDS}": seconds <= MOST_SECONDS,
        "plays an episode": plays_an_episode(document),
    }
    for words, least in TARGETS[name].items():
        found = figure(document, words)
        checks[f"{words} {found:g}, of at least {least}"] = found >= least
    print(f"{name} (load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores)")
    for what, holds in checks.items():
        print(f"  {'ok    ' if holds else 'MISSED'} {what}", flush=True)
    return all(checks.values())


if __name__ == "__main__":
    os.environ.pop("RL_QUICK", None)
    verdicts = [run_in_full(name) for name in sys.argv[1:] or TARGETS]
    sys.exit(not all(verdicts))
