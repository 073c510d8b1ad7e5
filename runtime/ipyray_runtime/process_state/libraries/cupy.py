"""CuPy's arrays, which reach a notebook with no GPU as NumPy's."""

import cupy

from ipyray_runtime.process_state.library import Library
from ipyray_runtime.shipping.context import READER
from ipyray_runtime.shipping.types.devices import load_cupy_array

LIBRARY = Library(
    reducers={cupy.ndarray: lambda array: (load_cupy_array, (READER, array.get(order="A")))}
)
