"""Why things died: probes write typed events to a record, and the explainer reads only that."""
