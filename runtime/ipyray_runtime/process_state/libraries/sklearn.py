"""The configuration of scikit-learn."""

from sklearn import get_config, set_config

from ipyray_runtime.process_state.library import Library, LibrarySetting

LIBRARY = Library([LibrarySetting("sklearn", get_config, lambda key, it: set_config(**{key: it}))])
