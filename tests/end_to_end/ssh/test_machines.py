"""The other tests prove nothing if a host can see what the laptop should have sent."""

import sys

from tests.harness import ROOT


def test_a_host_has_a_bare_python_and_nothing_of_the_laptops(machines):
    laptop, _ = machines.laptop, machines["box"]
    listing = "from importlib.metadata import distributions as d; print(list(d()))"
    script = f"whoami; command -v uv; python3 -c '{listing}'; find {laptop.folder} {ROOT} -type f"
    assert laptop.run(
        "ssh", "box", f"{script} 2>/dev/null; ls {sys.executable}", check=False
    ).split("\n")[:3] == [
        "ada",
        "[]",
        f"ls: cannot access '{sys.executable}': No such file or directory",
    ]
