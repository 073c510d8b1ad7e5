"""The defaults that `%config Ipyray` shows and sets."""

import functools
from typing import Any

from traitlets import Dict, Float, List, TraitError, Unicode, Union, validate
from traitlets.config import Configurable

from ipyray.text import quantities
from ipyray_runtime.protocol import MAX_GRACE_SECONDS

_SLOW_TO_IMPORT = """
catboost datasets flax gymnasium jax keras lightgbm lightning matplotlib numba numpy pandas scipy
seaborn sklearn statsmodels tensorflow torch torchvision transformers xarray xgboost
"""


def seconds_or_zero(value: object) -> float:
    return 0 if value in (0, "0") else quantities.duration(value)


class Ipyray(Configurable):
    """ipyray's defaults."""

    cluster = Unicode("default", help="The cluster to start or rejoin when none is named.").tag(
        config=True
    )
    clusters = Dict(
        Dict(),
        help="Defaults for `%cluster start`, by cluster name, as keywords of `ipyray.start`.",
    ).tag(config=True)
    notebook = Unicode(
        "",
        help="The identity to which this notebook's actors, jobs, sweeps and kept values belong. "
        "By default its path, or else the kernel's first working directory.",
    ).tag(config=True)
    cpus = Float(1, min=0, help="The CPUs that a cell, item or trial takes without --cpus.").tag(
        config=True
    )
    max_fetch = Union(
        [Float(), Unicode()],
        default_value="1GiB",
        help="A new object that is larger stays on the cluster as a Ref. 0 fetches everything.",
    ).tag(config=True)
    grace = Union(
        [Float(), Unicode()],
        default_value="30m",
        help="For how long a waiting cell goes on while its link through ssh is down. 0 for never.",
    ).tag(config=True)
    gpu_idle = Union(
        [Float(), Unicode()],
        default_value="5m",
        help="How long a worker stays after a run with --gpus, for the next. 0 ends it at once.",
    ).tag(config=True)
    warm_imports = List(
        Unicode(),
        default_value=_SLOW_TO_IMPORT.split(),
        help="Packages that a worker imports in advance, once the notebook has them and is idle.",
    ).tag(config=True)
    status_after = Float(2, min=0, help="Seconds before a wait shows its status line.").tag(
        config=True
    )

    def names_cluster(self) -> bool:
        """Whether `cluster` was set, if only to its default."""
        return self.cluster != "default" or "cluster" in self.config.get("Ipyray", {})

    @validate("max_fetch", "gpu_idle")
    def _check_quantity(self, proposal: Any) -> Any:
        read = quantities.size if proposal.trait.name == "max_fetch" else seconds_or_zero
        try:
            read(proposal.value)
        except ValueError as error:
            raise TraitError(f"{proposal.trait.name}: {error}") from None
        return proposal.value

    @property
    def max_fetch_bytes(self) -> int:
        return _bytes(self.max_fetch)

    @property
    def grace_seconds(self) -> float:
        return _grace_seconds(self.grace)

    @validate("grace")
    def _check_grace(self, proposal: Any) -> Any:
        try:
            _grace_seconds(proposal.value)
        except ValueError as error:
            raise TraitError(f"grace: {error}") from None
        return proposal.value


_bytes = functools.cache(quantities.size)


@functools.cache
def _grace_seconds(value: float | str) -> float:
    seconds = seconds_or_zero(value)
    if seconds > MAX_GRACE_SECONDS:
        raise ValueError("it is at most 24 hours. Run longer work with --bg, which needs no link")
    return seconds
