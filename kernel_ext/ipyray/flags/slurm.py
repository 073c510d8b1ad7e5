"""The flags of `%cluster start --slurm`."""

import datetime
import re
import shlex
from collections.abc import Callable, Mapping
from typing import Any

from ipyray.flags import Flag, ValueType, check_keywords
from ipyray.flags.values import COUNT, one_line
from ipyray.text import quantities
from ipyray_runtime.registry.submissions import SlurmOptions

_LONGEST_SECONDS = 366 * 86400
# What follows a number of days is hours, and otherwise the last part is seconds.
_WITH_DAYS = r"(?P<days>\d+)-(?P<hours>\d+)(:(?P<minutes>\d+)(:(?P<seconds>\d+))?)?"
_WITHOUT_DAYS = r"((?P<hours>\d+):)?(?P<minutes>\d+):(?P<seconds>\d+)"
_OWN_FLAGS = {"--time -t": "use --time", "--requeue --no-requeue": "use --requeue N"}
_OWN_FLAGS["--output -o --error -e --open-mode"] = "`%cluster logs` shows the job's output"
_OWN_FLAGS["--array -a --wrap --wait -W --test-only"] = "a cluster is one job, which ipyray follows"
_OWN_FLAGS["--ntasks -n --ntasks-per-node"] = "a node runs one task; use --nodes and --cpus"


def time_limit(value: object) -> datetime.timedelta:
    """Not in seconds, which would be refused when the magic passes them to the function."""
    text = str(value).strip()
    if re.fullmatch(r"[\d.]+", text):
        raise ValueError(
            f"Slurm would read {text} as minutes, and other flags as seconds: write {text}m or "
            f"{text}h"
        )
    if found := re.fullmatch(_WITH_DAYS, text) or re.fullmatch(_WITHOUT_DAYS, text):
        parts = {unit: min(int(it), 10**8) for unit, it in found.groupdict("0").items()}
        value = datetime.timedelta(**parts)
    elif isinstance(value, str) and not re.fullmatch(r"[\w. ]*[A-Za-z]", text):
        raise ValueError(f"{value!r} is not a time such as 4h, 90m, 04:00:00 or 2-12")
    if (seconds := quantities.duration(value)) > _LONGEST_SECONDS:
        raise ValueError("it can be a year at most")
    return datetime.timedelta(seconds=seconds)


def _sbatch(value: object) -> str:
    words = shlex.split(text := one_line(value))
    if not words[0].startswith("-"):
        raise ValueError(f'`{words[0]}` is no flag of sbatch; write --sbatch "--constraint=a100"')
    for word in words:
        flag = word.partition("=")[0] if word.startswith("--") else word[:2]
        for flags, advice in _OWN_FLAGS.items():
            if flag in flags.split():
                raise ValueError(f"ipyray sets {flag} itself: {advice}")
    return text


def _commands(value: object) -> str:
    if not (isinstance(value, str) and value.strip()):
        raise ValueError('it takes shell commands, such as "module load cuda"')
    return value.strip().replace("\r\n", "\n")


_NAME = ValueType(one_line, "NAME")
# The fields of a SlurmOptions.
JOB = [
    Flag(
        "--time",
        "The job's time limit: 4h, 04:00:00 or 2-12. --slurm needs it.",
        ValueType(time_limit, "T", "unit"),
    ),
    Flag("--partition", "The job's partition.", _NAME),
    Flag("--account", "The account that the job is charged to.", _NAME),
    Flag("--qos", "The job's quality of service.", _NAME),
    Flag("--sbatch", "Other flags for sbatch, in quotes.", ValueType(_sbatch, '"FLAGS"')),
    Flag("--before", "Shell commands that the job runs first.", ValueType(_commands, '"COMMANDS"')),
    Flag("--requeue", "Get up to N more allocations, while a sweep has work left.", COUNT),
]
SLURM = [
    Flag("--slurm", "Submit it as a Slurm job: here, or from the login node that --ssh names."),
    *JOB,
    Flag("--bg --background", "Return once the job is queued. The next remote cell waits for it."),
    Flag("--dry-run", "Only print the batch script."),
]


def slurm_options(function: Callable[..., Any], arguments: Mapping[str, Any]) -> SlurmOptions:
    given = check_keywords(JOB, function, arguments)
    if "time" in given:
        given["time"] = given["time"].total_seconds()
    return SlurmOptions(**given)
