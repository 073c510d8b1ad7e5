"""The global generator of `random`."""

import random

from ipyray_runtime.process_state.library import Library, LibrarySetting

LIBRARY = Library(
    [
        LibrarySetting(
            "random",
            lambda: {0: random.getstate()},
            lambda _, state: random.setstate(state),
            seed=random.seed,
        )
    ]
)
