"""With this folder on PYTHONPATH, every process seems to be on a machine with two GPUs."""

from pathlib import Path
from types import SimpleNamespace

from ipyray_runtime.import_hooks import when_imported

GIB = 2**30


def _add_device(_):
    # Not as a module, which would travel as one of the notebook's own.
    file = Path(__file__).with_name("stand_in_device.py")
    exec(compile(file.read_text(), file, "exec"), {"__name__": "stand_in_device"})


def _add_gpus(nvml):
    """GPU n is 30 + n percent busy, and a stranger's process has n + 1 of its 40 GiB."""
    vars(nvml).update(
        nvmlInit=lambda: None,
        nvmlShutdown=lambda: None,
        nvmlDeviceGetCount=lambda: 2,
        nvmlDeviceGetHandleByIndex=lambda index: index,
        nvmlDeviceGetName=lambda gpu: "NVIDIA A100-SXM4-40GB",
        nvmlDeviceGetUtilizationRates=lambda gpu: SimpleNamespace(gpu=30 + gpu),
        nvmlDeviceGetMemoryInfo=lambda gpu: SimpleNamespace(used=(gpu + 1) * GIB, total=40 * GIB),
        nvmlDeviceGetComputeRunningProcesses=lambda gpu: [
            SimpleNamespace(pid=4_000_000, usedGpuMemory=(gpu + 1) * GIB)
        ],
    )


when_imported("torch", _add_device)
when_imported("ray._private.thirdparty.pynvml", _add_gpus)
