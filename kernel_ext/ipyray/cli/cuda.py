"""Whether this machine's NVIDIA driver can run its torch. It starts neither."""

import ctypes
import importlib.util
import runpy
from pathlib import Path
from typing import Literal, NamedTuple

from ipyray_runtime.log import suppress

Version = tuple[int, int]


class TorchBuild(NamedTuple):
    version: str
    cuda: Version | None


def driver_version() -> Version | None:
    """The newest CUDA that the driver supports."""
    with suppress(OSError):
        number = ctypes.c_int()
        if ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(number)) == 0:
            return number.value // 1000, number.value % 1000 // 10
    return None


def torch_build() -> TorchBuild | None:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return None
    facts = runpy.run_path(str(Path(spec.origin).with_name("version.py")))
    if not facts["cuda"]:
        return TorchBuild(facts["__version__"], None)
    major, minor = map(int, facts["cuda"].split(".")[:2])
    return TorchBuild(facts["__version__"], (major, minor))


def compare(
    driver: Version | None, torch: TorchBuild | None
) -> tuple[Literal["ok", "note", "problem"], str, str]:
    """A finding's level, text and fix."""
    if driver is None:
        return "ok", "this machine has no NVIDIA driver; a cluster's nodes may", ""
    supported = "the driver supports CUDA {}.{}".format(*driver)
    install = "install a torch that is built for CUDA {}.{} or older".format(*driver)
    if torch is None:
        return "ok", f"{supported}; torch is not installed", ""
    if torch.cuda is None:
        return "problem", f"{supported}, but torch {torch.version} is built without CUDA", install
    text = "{}, and torch {} is built for {}.{}".format(supported, torch.version, *torch.cuda)
    if torch.cuda[0] > driver[0]:
        return "problem", text, f"update the driver, or {install}"
    if torch.cuda > driver:
        return (
            "note",
            f"{text}: kernels compiled at run time may fail",
            "update the driver",
        )
    return "ok", text, ""
