"""The `ipyray` command."""

from ipyray.cli.command import main

__all__ = ["main"]
