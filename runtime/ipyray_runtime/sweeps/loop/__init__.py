"""The process that steers one running sweep."""
