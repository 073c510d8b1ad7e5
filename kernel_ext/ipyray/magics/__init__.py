"""The magics: each reads its line, and calls what the Python API calls."""
