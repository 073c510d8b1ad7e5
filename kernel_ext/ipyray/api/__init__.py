"""The typed Python counterparts of the magics. `ipyray` exports them."""
