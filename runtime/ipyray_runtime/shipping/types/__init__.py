"""How each kind of object is taken apart and rebuilt. reducing.py chooses among them."""
