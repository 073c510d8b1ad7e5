"""The flags that say where and how work runs, which several magics and functions share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ipyray.flags import Flag, FlagOptions, ValueType, declare
from ipyray.flags.values import COUNT, DURATION, POSITIVE, RESOURCES, SIZE, VARIABLES
from ipyray.text import quantities


def _variables(value: object) -> dict[str, str]:
    if isinstance(value, Mapping):
        return {str(name): str(text) for name, text in value.items()}
    name, equals, text = str(value).partition("=")
    if not (equals and name) or "\0" in name + text:
        raise ValueError(f"{value!r} is not of the form NAME=value")
    return {name: text}


def _packages(value: object) -> list[str]:
    # A comma also joins the bounds of one requirement, as in `numpy>=1,<3`.
    found: list[str] = []
    for word in quantities.words(value):
        if found and (word[0] in "<>=!~" or found[-1].count("[") > found[-1].count("]")):
            found[-1] += f",{word}"
        else:
            found.append(word)
    return found


def _listed(value: str | Iterable[object]) -> list[str]:
    return [value] if isinstance(value, str) else [str(item) for item in value]


_CPUS = ValueType(quantities.share, "N")
_GPUS = ValueType(quantities.gpus, "N")
_PACKAGES = ValueType(_packages, "PKG", "list", check_keyword=_listed)
_PATHS = ValueType(quantities.words, "PATH", "list", check_keyword=_listed)

INPUTS = Flag("-i --inputs --input", "Inputs that analysis cannot see, as in eval().", VARIABLES)


@dataclass(frozen=True)
class RunOptions(FlagOptions):
    """For the magics remote, actor and tune. A field goes to JobSpec's field of the same name."""

    cpus: float | None = declare(  # None: the settings decide
        None, "--cpus --num-cpus", "CPUs to reserve; thread pools follow it.", _CPUS
    )
    gpus: float = declare(0, "--gpus --num-gpus", "GPUs to reserve, or a fraction of one.", _GPUS)
    gpu_type: str = declare(
        "",
        "--gpu-type --accelerator-type",
        "The model of GPU, as Ray names it, such as A100. Without --gpus, one is reserved.",
        ValueType(str, "MODEL"),
    )
    memory: int = declare(0, "--memory", "Memory to reserve, such as 2GB.", SIZE)
    resources: Mapping[str, float] = declare(
        {}, "--resources", "Custom resources to reserve.", RESOURCES
    )
    timeout: float = declare(
        0,
        "--timeout",
        "Stop it after this long, such as 90 or 5m.",
        DURATION,
        trial_help="Fail a trial after this long.",
    )
    # A sweep has a flag of its own: its loop retries, since it knows of checkpoints.
    retries: int = declare(
        0,
        "--retries --max-retries",
        "Run again this often if the worker dies.",
        COUNT,
        only="remote",
    )
    node: str = declare(
        "",
        "--node",
        "The node to run on, by name or id.",
        ValueType(str, "ID"),
        only="remote actor",
    )
    isolate: bool = declare(
        False,
        "--isolate",
        "Run in a new process.",
        only="remote tune",
        trial_help="Give each trial a new process.",
    )
    pip: Sequence[str] = declare(
        [], "--pip", "Packages to install for it, in a Ray runtime environment.", _PACKAGES
    )
    env: Mapping[str, str] = declare(
        {}, "--env", "An environment variable to set for it.", ValueType(_variables, "K=V")
    )
    files: Sequence[str] = declare(
        [], "--files", "Files, folders or patterns to send where no disk is shared.", _PATHS
    )
    force: bool = declare(False, "--force", "Let --files replace what ipyray did not put there.")

    def __post_init__(self) -> None:
        for name in ("gpu_type", "force"):
            if not getattr(self, name):
                del vars(self)[name]  # stored sweeps' digests are of options without it


# Its name in stored sweeps, whose inputs may hold a RemoteFunction.
RunOptions.__module__, RunOptions.__qualname__ = "ipyray.cells.request", "Placing"
# The options that still apply when an actor's process runs the code.
IN_AN_ACTOR = ("timeout", "files", "force")


@dataclass(frozen=True)
class ActorOptions(FlagOptions):
    """The fields of an ActorSpec."""

    replicas: int = declare(0, "--replicas --num-replicas", "Make a group of this many.", POSITIVE)
    restarts: int = declare(
        0, "--restarts --max-restarts", "Run the cell again this often after a crash.", COUNT
    )
    concurrency: int = declare(
        1, "--concurrency --max-concurrency", "Run this many calls at once.", POSITIVE
    )
    keep_state: bool = declare(
        False, "--keep-state", "Give the living actor the new code, and keep its attributes."
    )
    torchrun: bool = declare(
        False, "--torchrun", "Give replicas LOCAL_RANK and the group's GPUs, as torchrun does."
    )


def check_variables(keyword: str, names: Sequence[str]) -> list[str]:
    """A keyword's names of variables, as `-i` would take them."""
    try:
        return list(VARIABLES.check(names)) if names else []
    except ValueError as error:
        raise ValueError(f"{keyword}: {error}") from None
