"""The device that these tests use: the stand-in in site/, or CUDA under `make test-gpu`."""

import os
from pathlib import Path

REAL = os.environ.get("IPYRAY_TEST_DEVICE") == "cuda"
DEVICE = "cuda" if REAL else "standin"
_PATH = filter(None, [str(Path(__file__).with_name("site")), os.environ.get("PYTHONPATH")])
# For a process on a machine with GPUs, and for one that sees none.
WITH_GPU = {} if REAL else {"PYTHONPATH": os.pathsep.join(_PATH)}
WITHOUT_GPU = {"CUDA_VISIBLE_DEVICES": ""}
ON_GPU, ON_CPU = "%%remote --gpus 1\n", "%%remote --env CUDA_VISIBLE_DEVICES=\n"
