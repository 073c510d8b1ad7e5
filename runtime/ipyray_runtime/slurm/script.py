"""The batch script. It names no path and no token: its arguments are a Python and a folder."""

import math
import shlex

from ipyray_runtime.registry import ClusterOptions
from ipyray_runtime.registry.submissions import SlurmOptions

# It begins each allocation's part of the job's output, and is followed by its number.
BEGINS = "ipyray: allocation"


def sbatch_words(name: str, options: ClusterOptions, slurm: SlurmOptions) -> list[list[str]]:
    """A list for each line. The user's own come last, so that they count."""
    assert slurm.time
    values = {
        "job-name": f"ipyray-{name}",
        "nodes": options.nodes or 1,
        "ntasks-per-node": 1,
        "cpus-per-task": options.cpus,
        "gres": options.gpus and f"gpu:{options.gpus}",
        "mem": options.memory and f"{math.ceil(options.memory / 2**20)}M",
        "time": time_limit(slurm.time),
        "partition": slurm.partition,
        "account": slurm.account,
        "qos": slurm.qos,
        "open-mode": "append",
    }
    lines = [[f"--{flag}={value}"] for flag, value in values.items() if value]
    lines.append(["--requeue" if slurm.requeue else "--no-requeue"])
    return [*lines, shlex.split(slurm.sbatch)] if slurm.sbatch else lines


def batch_script(
    name: str, options: ClusterOptions, slurm: SlurmOptions, role: str = "head"
) -> str:
    lines = [
        "#!/bin/bash -l",  # A login shell has `module`.
        *(f"#SBATCH {shlex.join(words)}" for words in sbatch_words(name, options, slurm)),
        "ipyray_python=$1 ipyray_folder=$2; set --",
        f'echo "{BEGINS} ${{SLURM_RESTART_COUNT:-0}}"',
    ]
    if slurm.before:
        lines += ["{", slurm.before, '} || { echo "ipyray: --before failed"; exit 1; }']
    lines.append(f'exec "$ipyray_python" -P -m ipyray_runtime.slurm.job {role} "$ipyray_folder"')
    return "\n".join(lines) + "\n"


def name_on_nodes(name: str, job: str) -> str:
    """Another job of the same name may share a node, as during a restart."""
    return f"{name[:60]}-{job}"


def time_limit(seconds: float) -> str:
    """Slurm counts whole minutes."""
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    days, hours = divmod(hours, 24)
    return f"{days}-" * bool(days) + f"{hours:02}:{minutes:02}:00"
