"""A setting that is the state of a global random generator."""

import secrets
from collections.abc import Callable
from typing import Any

from ipyray_runtime.process_state.setting import KeyedSetting, Values

_PREFIX = "generator "


class Generator(KeyedSetting):
    """It goes only with a waiting cell. Other runs get a seed."""

    def __init__(
        self,
        name: str,
        read: Callable[[], Values],
        put: Callable[[Any, Any], object],
        seed: Callable[[int], object],
    ) -> None:
        super().__init__(_PREFIX + name, read, put)
        self.seed = seed
        self._unused: Values = {}

    def become(self, own: Values, notebook: Values | None) -> Values:
        if notebook:
            return super().become(notebook, None)
        # The notebook has not imported the library, so a local cell would start from entropy.
        if self.read() != self._unused:
            self.seed(secrets.randbits(32))
            self._unused = self.read()
        return self._unused


def is_generator(name: str) -> bool:
    """By a setting's name, which is all that is known of a library that is not imported."""
    return name.startswith(_PREFIX)
