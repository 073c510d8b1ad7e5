"""What runs outside the notebook: gateway, workers and their protocol. All of it is private."""

from ipyray_runtime import stored_names

stored_names.install()
