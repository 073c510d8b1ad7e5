"""The Ray driver, which serves kernels and views over gRPC. One event loop owns its state."""
