"""A real gateway on a fake Ray, in one thread, with no socket and no real time."""
