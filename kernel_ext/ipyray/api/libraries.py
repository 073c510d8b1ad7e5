"""What a library, or a user, writes its support for ipyray with."""

from ipyray_runtime.process_state.library import Library, LibrarySetting

__all__ = ["Library", "LibrarySetting"]
