"""The environments that are registered with Ray Tune."""

from ipyray_runtime.engine.private_tune_registry import register, unsent
from ipyray_runtime.process_state import registrations
from ipyray_runtime.process_state.library import Library, LibrarySetting

LIBRARY = Library([LibrarySetting(registrations.TUNE, unsent, register, returns=False)])
