"""What runs outside the notebook: gateway, workers and their protocol. All of it is private."""
