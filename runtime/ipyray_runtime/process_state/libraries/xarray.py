"""The options of xarray."""

from xarray.core.options import OPTIONS, set_options

from ipyray_runtime.process_state.library import Library, LibrarySetting

LIBRARY = Library(
    [LibrarySetting("xarray", OPTIONS.copy, lambda key, value: set_options(**{key: value}))],
    covers=[OPTIONS],
)
