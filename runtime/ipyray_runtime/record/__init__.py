"""The event record: its events, its files, and the evidence that probes read into them."""
