"""The ranges of a sweep: finding them in a cell or a dict, and drawing from them."""
