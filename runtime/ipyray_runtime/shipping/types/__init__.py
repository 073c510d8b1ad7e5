"""How each kind of object is taken apart and rebuilt. reducing.py chooses among them.

Never rename a function that rebuilds an object: stored values and sweeps' digests name it.
"""
