"""One file for each supported library, which `catalog.py` loads once the library is imported.

So a file may import its own library, and nothing else may import the file.
"""

from ipyray_runtime.engine import private_tune_registry

# By the module whose import calls for it: the file that defines a `LIBRARY`.
FILES = {
    "cupy": "cupy",
    "decimal": "decimal",
    "gymnasium": "gymnasium",
    "matplotlib": "matplotlib",
    "matplotlib_inline.backend_inline": "matplotlib_inline",
    "numpy": "numpy",
    "numpy.random": "numpy_random",
    "pandas": "pandas",
    "random": "random",
    private_tune_registry.MODULE: "ray_tune",
    "sklearn": "sklearn",
    "torch": "torch",
}
