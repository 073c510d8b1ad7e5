"""One file for each supported library, which `catalog.py` loads once the library is imported.

So a file may import its own library, and no other code may import the file. Stored values name
the functions that a reducer returns, so those must never be renamed.
"""

from ipyray_runtime.engine import private_tune_registry

# By the module whose import calls for it: the file that defines a `LIBRARY`.
FILES = {
    "accelerate.state": "accelerate",
    "cupy": "cupy",
    "decimal": "decimal",
    "duckdb": "duckdb",
    "gymnasium": "gymnasium",
    "ipywidgets": "ipywidgets",
    "jax": "jax",
    "lightning.pytorch": "lightning",
    "matplotlib": "matplotlib",
    "matplotlib_inline.backend_inline": "matplotlib_inline",
    "mlflow": "mlflow",
    "numpy": "numpy",
    "numpy.random": "numpy_random",
    "pandas": "pandas",
    "polars": "polars",
    "random": "random",
    private_tune_registry.MODULE: "ray_tune",
    "sklearn": "sklearn",
    "stable_baselines3": "stable_baselines",
    "torch": "torch",
    "tqdm": "tqdm",
    "xarray": "xarray",
    "xgboost": "xgboost",
}
