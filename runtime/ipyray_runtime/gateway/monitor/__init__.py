"""Probes in the gateway, which turn Ray's state, logs and process exits into events."""
