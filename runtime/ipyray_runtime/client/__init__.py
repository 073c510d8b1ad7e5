"""A gateway's one client, for kernels, the Jupyter server, the command and sweeps' loops."""
