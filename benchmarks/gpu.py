"""A warm GPU cell against a local one: `IPYRAY_TEST_DEVICE=cuda python -m benchmarks.gpu [CELLS]`.

Without that variable it uses the tests' stand-in device, which shows only ipyray's own cost.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from tests.end_to_end.gpus.machine import DEVICE, ON_GPU, WITH_GPU
from tests.harness import Notebook, stop_clusters

GOAL_MS = 50
BUILD = f"""import torch
model = torch.nn.Linear(1580, 1580).to("{DEVICE}")  # 10 MB
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
x = torch.randn(8, 1580, device="{DEVICE}")"""
STEP = """loss = model(x).pow(2).mean()
loss.backward()
optimizer.step()
optimizer.zero_grad()
loss = loss.item()"""


def main(cells: int = 30) -> None:
    with tempfile.TemporaryDirectory() as folder:
        notebook = Notebook(folder, Path(folder, "notebook"), env=WITH_GPU)
        try:
            notebook.run("%cluster start --gpus 1")
            notebook.run(BUILD)
            first = notebook.run(ON_GPU + STEP).seconds
            local, warm = (
                1000 * statistics.median(notebook.run(place + STEP).seconds for _ in range(cells))
                for place in ("", ON_GPU)
            )
        finally:
            notebook.close()
            stop_clusters(folder)
    print(f"One step of a 10 MB model on {DEVICE}, the median of {cells} cells:")
    print(f"  local {local:.1f} ms, warm {warm:.1f} ms, in a new process {1000 * first:.0f} ms")
    print(f"  {warm - local:.1f} ms more than a local cell; the goal is under {GOAL_MS}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
