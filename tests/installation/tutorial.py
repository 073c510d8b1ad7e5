"""The tutorial as written, with a real sshd as the other machine. It runs in a new environment."""

import contextlib
import sys
from pathlib import Path

import ipyray
from tests import manual
from tests.end_to_end.ssh import wheels
from tests.end_to_end.ssh.machines import Machines
from tests.harness import wait_for


def follow_the_tutorial(machines):
    host, examples = machines["gpu-box"], manual.examples("tutorial.md")
    notebook = machines.laptop.open_notebook(load=False)
    cells = manual.follow(notebook, examples)

    def cell_of(text):
        return next(cell for it, cell in zip(examples, cells, strict=True) if text in it.code)

    assert [cell.stderr for cell in cells if cell.stderr] == []
    assert "Not installed" not in cells[0].stdout, cells[0].stdout
    assert any("image/png" in data for data in cell_of("plt.plot").displays)
    assert float(cell_of("len(scores)").stdout.split()[1]) > 0.8
    assert float(cell_of("sweep.best.get").stdout.split()[1]) > 0.95
    assert cell_of("ipyray.get").result == "40"
    assert "SIGSEGV" in cell_of("%why").stdout
    assert "learning_rate_init" in cell_of("load_sweep").result
    wait_for(lambda: not host.left_running())
    return cells


def main():
    assert Path(ipyray.__file__).is_relative_to(sys.prefix)
    # The host's index is a folder of this environment's packages, which other tests must not see.
    wheels.CACHE = Path(f"{wheels.CACHE}-installed")
    with contextlib.closing(Machines(["gpu-box"], whole_environment=True)) as machines:
        cells = follow_the_tutorial(machines)
    print(f"  the tutorial's {len(cells)} cells took {sum(it.seconds for it in cells):.0f} s")


if __name__ == "__main__":
    main()
