"""Numbers, sizes and clusters as people type and read them."""
