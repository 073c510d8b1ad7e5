import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.faults.stock_cluster import stock_environment


@pytest.mark.long
@pytest.mark.parametrize("name", ["ray_contracts.py", "ray_bridge_contracts.py"])
def test_rays_private_apis_do_what_ipyray_relies_on(name, tmp_path):
    """In a process of its own, since Ray ends a driver whose cluster has gone."""
    contracts = Path(__file__).with_name(name)
    command = [sys.executable, "-m", "pytest", "-q", "--noconftest", "--show-capture=no"]
    command.append(f"--basetemp={tmp_path}")  # pytest empties its folder, so share none
    with stock_environment() as environment:
        done = subprocess.run(
            [*command, contracts], env=environment, capture_output=True, text=True, timeout=280
        )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
