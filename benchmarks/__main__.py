"""Runs the benchmarks of speed, each in a process of its own: python -m benchmarks"""

import subprocess
import sys

for name in ("cells", "maps", "costs", "sweeps", "scaling", "memory"):
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
    print(flush=True)
